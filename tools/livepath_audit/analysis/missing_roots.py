"""Dead code that more probably shows a root which was not found, or a caller which could not be read."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.analysis.dead_code import DeadCode, Unit
from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.model import MissingRoot
from livepath_audit.project.paths import parents
from livepath_audit.project.roles import Role
from livepath_audit.syntax.names import last_part
from livepath_audit.syntax.registry import JAVASCRIPT, language_of

# A command of these frameworks loads files that nothing imports.
_LOADERS = frozenset(
    {"scrapy", "locust", "dagster", "prefect", "luigi", "chainlit", "kedro", "metaflow", "modal"}
    | {"aws_lambda_powertools", "invoke", "fabric", "nox", "hatchling"}
)
# These start from an application object, from settings, or from files that their models know.
_SERVERS = frozenset(
    {"fastapi", "starlette", "flask", "quart", "sanic", "litestar", "chalice", "bottle", "falcon", "django"}
    | {"celery", "dramatiq", "huey", "hydra", "gradio", "dash", "alembic", "airflow", "streamlit"}
    | {"functions_framework", "rq", "arq", "faststream"}
)
# With fewer dead functions than this, a list of them is as quick to read as a guess about roots.
_FEWEST_DEAD = 12
_MOST_SUGGESTED = 3
_COMPONENTS = (".jsx", ".tsx", ".vue", ".svelte")


@dataclass(slots=True)
class Doubt:
    """A probable cause, and the code whose verdicts it puts in doubt."""

    root: MissingRoot
    # The folder of which most looks dead, if that is the only evidence.
    package: str | None
    regions: dict[str, list[tuple[int, int]]]

    def covers(self, path: str, line: int) -> bool:
        return any(first <= line <= last for first, last in self.regions.get(path, ()))


def find_doubts(dead: DeadCode, units: list[Unit]) -> list[Doubt]:
    """`units` is the dead code that nothing excuses."""
    if not units:
        return []
    doubts = [*_unread_callers(dead, units), *_frameworks(dead, units)]
    rest = [unit for unit in units if not any(each.covers(unit.path, unit.line) for each in doubts)]
    return doubts + list(_dead_packages(dead, rest))


def _regions(dead: DeadCode, starts: list[Node]) -> dict[str, list[tuple[int, int]]]:
    """All that the starts lead to. A file that they load counts whole: a framework may call any of it."""
    reached = dead.reached_from(starts)
    files = {each.path for each in reached if each.kind == "module"}
    reached |= dead.reached_from(node for path in files for node in dead.functions.get(path, ()))
    regions = defaultdict(list)
    for node in reached:
        regions[node.path].append((0, node.end_line) if node.kind == "module" else (node.line, node.end_line))
    return regions


def _entry_line(specs: list[str]) -> str:
    return f"entry = {json.dumps(specs[:_MOST_SUGGESTED], ensure_ascii=False)}"


def _unread_callers(dead: DeadCode, units: list[Unit]) -> Iterator[Doubt]:
    for path, cause in dead.analysis.unread.items():
        if dead.project.role(path) is Role.PRODUCTION:
            words = set(re.findall(r"\w+", "\n".join(dead.lines(path))))
            own = [unit for unit in units if language_of(unit.path) is language_of(path)]
            # A constructor is called by the name of its class.
            named = [each for each in own if last_part(each.name.removesuffix(".__init__")) in words]
            regions = _regions(dead, [each.node for each in named if each.node])
            for each in named:
                regions[each.path].append((each.line, each.end_line))
            message = f"{path} names code that looks dead, and could not be read ({cause})"
            yield Doubt(MissingRoot(path, message, ""), None, regions)


def _frameworks(dead: DeadCode, units: list[Unit]) -> Iterator[Doubt]:
    shipped = {p: s for p, s in dead.surveys.items() if dead.project.role(p) is Role.PRODUCTION}
    running = set().union(*(survey.packages for path, survey in shipped.items() if path in dead.loaded))
    unloaded = {p: s for p, s in shipped.items() if p in dead.modules and p not in dead.loaded}
    users = defaultdict(list)
    for path, survey in unloaded.items():
        for name in sorted(survey.packages & (_LOADERS | _SERVERS)):
            if name in _LOADERS or name not in running or survey.applications:
                users[name].append(path)
    for name, paths in sorted(users.items()):
        specs = [f"{p}::{each}".removesuffix("::") for p in paths for each in unloaded[p].applications[:1]]
        first = specs[0].partition("::")[0] if specs else paths[0]
        message = f"a root is probably missing: {first} uses {name}, and nothing that was found starts it"
        regions = _regions(dead, [dead.modules[path] for path in paths])
        yield Doubt(MissingRoot(first, message, _entry_line(specs or paths)), None, regions)


def package_of(dead: DeadCode, path: str) -> str:
    """The outermost Python package around a file, or else its top folder."""
    folders = parents(path)[:-1]
    return next((f for f in reversed(folders) if f"{f}/__init__.py" in dead.surveys), "".join(folders[-1:]))


def _dead_packages(dead: DeadCode, units: list[Unit]) -> Iterator[Doubt]:
    by_package: dict[str, list[Unit]] = defaultdict(list)
    for unit in units:
        by_package[package_of(dead, unit.path)].append(unit)
    live: dict[str, int] = defaultdict(int)
    for path, functions in dead.functions.items():
        live[package_of(dead, path)] += sum(map(dead.is_live, functions))
    for package, own in by_package.items():
        nodes = [each.node for each in own if each.node and each.kind == "function"]
        paths = list(dict.fromkeys(each.path for each in own))
        unloaded = list(filter(dead.is_dead_file, paths))
        is_api = not dead.project.is_library(paths[0]) and 2 * sum(each.public for each in nodes) > len(nodes)
        if len(nodes) < max(_FEWEST_DEAD, live[package] + 1) or len(paths) < 2 or not (unloaded or is_api):
            continue
        if live[package] and not is_api and _is_plain_dead_script(nodes, unloaded):
            continue
        share = f"{len(nodes)} of the {len(nodes) + live[package]} functions in {package or 'the top folder'}"
        line = _likely_entries(dead, unloaded, is_api)
        regions = _regions(dead, nodes)
        for path in paths:
            regions[path].append((0, len(dead.lines(path))))
        root = MissingRoot(package or ".", f"a root is probably missing: {share} look dead", line)
        yield Doubt(root, package, regions)


def _is_plain_dead_script(nodes: list[Node], unloaded: list[str]) -> bool:
    """Whether most of it lies beside live JavaScript, or in a kit of components that was copied in whole."""
    scripts = (each for each in nodes if language_of(each.path) is JAVASCRIPT)
    files = set(unloaded)
    return 2 * sum(e.path not in files or e.path.endswith(_COMPONENTS) for e in scripts) > len(nodes)


def _likely_entries(dead: DeadCode, unloaded: list[str], is_api: bool) -> str:
    """The scripts or top files that lead to the most code, or the public API if no file stands out."""
    scripts = [path for path in unloaded if path in dead.surveys and dead.surveys[path].is_script]
    if not unloaded or (is_api and not scripts and not any(path in dead.modules for path in unloaded)):
        return "library = true"

    def reach(path: str) -> int:
        module = [dead.modules[path]] if path in dead.modules else []
        return len(dead.reached_from([*module, *dead.functions.get(path, ())]))

    tops = [path for path in unloaded if not _is_imported(dead, path)] or unloaded
    return _entry_line(sorted((scripts or tops)[:50], key=reach, reverse=True))


def _is_imported(dead: DeadCode, path: str) -> bool:
    module = dead.modules.get(path)
    return module is not None and module in dead.graph and dead.graph.in_degree(module) > 0
