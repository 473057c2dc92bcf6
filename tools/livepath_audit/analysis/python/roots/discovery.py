"""Finds where production starts, from the index and the project's other files. No body is analysed here."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from livepath_audit.analysis.python.frameworks import FRAMEWORKS
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Index, Meaning
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body
from livepath_audit.analysis.python.roots.guesses import guess, guess_starts
from livepath_audit.analysis.python.roots.packages import Packages
from livepath_audit.analysis.python.starts import Start
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.launches import Launch
from livepath_audit.project.manifests.python import entry_points
from livepath_audit.project.paths import is_within, joined, parents
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.python.parsing import parse_tree

# What a server looks for in a module that it is given without an attribute, and gunicorn's hooks.
_SERVED = re.compile(
    r"app|application|api|celery|create_app|make_app|on_(starting|reload|exit)|when_ready"
    r"|(pre|post)_(fork|exec|request|worker_init)|worker_(int|abort|exit)|child_exit|nworkers_changed"
)
_PROGRAM = re.compile(r"((pre)?train|finetune|eval(uate)?|server?|worker|daemon|manage)(_\w+)?")
_TRIAL = re.compile(r"(?:^|_)(?:try|demo|example|scratch|te?mp|debug|test|smoke|play(?:ground)?)(?:_|$)")
_FEWEST_SCRIPTS = 3
_ARGUMENT_PARSERS = frozenset({"argparse", "click", "rich_click", "typer", "fire", "hydra", "tyro", "absl"})


def discover(
    index: Index, project: Project, packages: Packages, launches: list[Launch], skipped: list[tuple[str, str]]
) -> list[Start]:
    found = list(_declared(index, project, skipped))
    scripts = list(
        _scripts(index, project, packages, [start.module for start in found if start.kind == "script"])
    )
    found += (each for each in scripts if not (each.module.summary and each.module.summary.is_trial))
    finder = _Finder(index)
    launched = [start for launch in launches for start in _launched(index, packages, finder, launch)]
    found += (each for each in launched if each.kind != "guess")
    for start in (start for framework in FRAMEWORKS for start in framework.starts(index, project)):
        found.append(start._replace(is_program=start.is_program and packages.is_served(start.module)))
    # Trying a function out wires nothing in, unless that is all that the project ever runs.
    found = found or scripts
    configured = [each for each in launched if each.kind == "guess"]
    return list(dict.fromkeys([*found, *guess_starts(index, found, configured)] if found else []))


def _scripts(index: Index, project: Project, packages: Packages, declared: list[Module]) -> Iterator[Start]:
    """The files that are meant to be run. Where a package declares its commands, fewer are taken to be."""
    declaring = {packages.folder_of(module.path) for module in declared}
    of_scripts = _folders_of_scripts(index) - {posixpath.dirname(module.path) for module in declared}
    for module in index.shipped:
        assert module.summary is not None
        folder, (parent, name) = packages.folder_of(module.path), posixpath.split(module.path)
        is_declared = folder in declaring or (declaring and not packages.is_distributed(folder))
        is_loose = not (module.is_package or module.inside_package)
        if name == "__main__.py":
            if not (is_declared and is_loose) or any(is_within(each.path, parent) for each in declared):
                yield Start(module, "", "main")
        elif is_declared:
            is_shipped_tool = not is_loose and posixpath.basename(parent) in ("scripts", "bin")
            if module.summary.has_scripts and is_shipped_tool:
                yield Start(module, "", "main")
            elif _is_second_program(index, project, module, parent in of_scripts):
                yield Start(module, "", "main", False, "nothing was found that runs this script")
        elif module.summary.has_scripts:
            yield Start(module, "", "main", packages.is_program(module))
        elif is_loose and module.summary.acts_on_import and not index.is_imported(module):
            yield Start(module, "", "main", is_program=False)


def _folders_of_scripts(index: Index) -> set[str]:
    """Those in which several files, and most, are scripts that nothing imports."""
    files = [each for each in index.shipped if not each.is_package]
    scripts = (m for m in files if m.summary and m.summary.has_scripts and not index.is_imported(m))
    in_all, counts = (Counter(posixpath.dirname(each.path) for each in some) for some in (files, scripts))
    return {folder for folder, count in counts.items() if count >= max(_FEWEST_SCRIPTS, in_all[folder] / 2)}


def _is_second_program(index: Index, project: Project, script: Module, is_among_scripts: bool) -> bool:
    """Whether a file beside a declared command is more than somebody's way of trying code out."""
    summary, (*folders, name) = script.summary, script.stem.split("/")
    assert summary is not None
    if summary.has_scripts and _PROGRAM.fullmatch(name):
        return True
    is_loose = not (script.is_package or script.inside_package)
    is_tool = not {"scripts", "tools", "bin"}.isdisjoint(folders if is_loose else folders[:1])
    reads_arguments = "argv" in summary.names["used"]
    if _TRIAL.search(name) or not (summary.has_scripts or (is_tool and reads_arguments)):
        return False
    reads_arguments |= any(each.partition(".")[0] in _ARGUMENT_PARSERS for _, each in summary.imports)
    if is_tool and (reads_arguments or "main" in summary.bindings):
        return True
    if index.is_imported(script):
        return False
    with suppress(SourceError):
        if is_loose and project.read_text(script.path).startswith("#!"):
            return True
    return (is_loose and reads_arguments) or is_among_scripts


def _declared(index: Index, project: Project, skipped: list[tuple[str, str]]) -> Iterator[Start]:
    modules = index.modules
    for entry in entry_points(project, skipped, lambda path, data: parse_tree(data)[0]):
        folder = modules.root
        for part in entry.manifest.split("/")[:-1]:
            folder = folder.children.get(part, folder)
        beside = Module(f"{folder.stem}/_".lstrip("/"), folder, Role.PRODUCTION)
        beside.inside_package = folder.is_package or folder.inside_package
        if module := modules.find_file(beside, 0, entry.module):
            yield Start(module, entry.attribute, "script" if entry.is_script else "entry-point")


class _Finder:
    """Finds what a command names. Its working folder is seldom known, so paths are matched by their ends."""

    def __init__(self, index: Index) -> None:
        self._by_name: dict[str, list[Module]] = defaultdict(list)
        for module in index.modules.root.walk():
            self._by_name[module.stem.rpartition("/")[2]].append(module)

    def find(self, target: str, folder: str, may_be_in_package: bool) -> list[Module]:
        is_file = target.endswith(".py")
        stem = posixpath.normpath(target[:-3] if is_file else target.replace(".", "/"))
        parts = stem.removesuffix("/__init__").split("/")
        # The start of such a path is a folder of the container or the host.
        is_foreign = is_file and (parts[0] in ("", "..", "~") or "*" in "".join(parts[:-1]))
        for first in range(len(parts) if is_foreign else 1):
            tail = "/".join(parts[first:])
            named = self._by_name.values() if "*" in parts[-1] else [self._by_name.get(parts[-1], [])]
            found = [
                module
                for module in (each for group in named for each in group if tail.strip("*/"))
                if fnmatchcase(f"/{module.stem}", f"*/{tail}")
                and (is_file or may_be_in_package or _is_importable_as(module, len(parts)))
            ]
            for base in parents(joined(folder, "_")):
                if exact := [each for each in found if fnmatchcase(each.stem, joined(base, tail))]:
                    return exact
            if found:
                return [each for each in found if each.stem.startswith(folder)] or found
        return []


def _is_importable_as(module: Module, depth: int) -> bool:
    """Whether the last parts of its path are all of its dotted name."""
    for _ in range(depth):
        module = module.parent or module
    return not module.is_package or module.parent is None


def _launched(index: Index, packages: Packages, finder: _Finder, launch: Launch) -> Iterator[Start]:
    target, attribute = launch.target, launch.attribute
    found = finder.find(target, launch.folder, launch.how == "application" and bool(attribute))
    if not found and launch.how == "application" and not attribute:  # As in `arq app.worker.Settings`.
        target, _, attribute = target.rpartition(".")
        found = finder.find(target, launch.folder, False) if target and attribute != "py" else []
    for module in found:
        if launch.how == "script":
            module = module.children.get("__main__", module)
        first, _, rest = attribute.partition(".")
        name = attribute
        while first in module.children:
            module, name = module.children[first], rest
            first, _, rest = rest.partition(".")
        is_wanted = module.role is Role.PRODUCTION or (launch.is_deployed and module.role is Role.EXAMPLE)
        if not (module.has_file and is_wanted) or (name and not index.member(module, first)):
            continue
        if launch.how == "script":
            yield Start(module, "", "command", launch.is_deployed or packages.is_program(module))
        elif launch.how == "configured":
            if first and any(isinstance(each, Body | Class) for each in index.member(module, first)):
                yield guess(module, first, "a configuration file names it")
        elif launch.how == "uses":
            yield Start(module, first, "notebook", False)
        elif name:
            yield Start(module, name, "server", packages.is_served(module) or launch.is_deployed)
        else:
            # `celery -A shop` also looks in `shop.celery`.
            for each in filter(None, (module, module.children.get("celery"))):
                names = ["", *filter(_SERVED.fullmatch, index.global_names(each))]
                yield from (Start(each, name, "server", bool(name)) for name in names if each.has_file)


def find_entries(index: Index, spec: str) -> list[Start]:
    """What an `entry` setting names, if it is Python. Its file, module and last name may be globs."""
    target, _, attribute = spec.partition("::") if "::" in spec else spec.partition(":")
    modules, rest = [index.modules.by_path.get(target)], list[str]()
    if modules == [None] and "*" in target:
        modules = [m for m in index.shipped if fnmatchcase(m.path, target) or fnmatchcase(m.name, target)]
    elif modules == [None]:
        beside = Module("_", index.modules.root, Role.TEST)
        beside.inside_package = index.modules.root.is_package
        modules[0], rest = index.modules.find(beside, 0, target)
    attribute = ".".join(filter(None, [*rest, *attribute.replace("::", ".").split(".")]))
    return [
        Start(module, name, "entry")
        for module in modules
        if module and module.has_file
        for name in (_matching(index, module, attribute) if "*" in attribute else [attribute])
        if not name or meanings_of(index, module, name)
    ]


def _matching(index: Index, module: Module, pattern: str) -> list[str]:
    """The functions, classes and methods of a module whose names match."""
    assert module.summary is not None
    names = [name for name, binding in module.summary.bindings.items() if not binding.is_imported]
    if "." in pattern:
        names = [f"{each.name}.{member}" for each in module.summary.classes for member in each.members]
    return [name for name in names if fnmatchcase(name, pattern)]


def find_decorated(index: Index, pattern: str) -> list[Start]:
    """What an `entry-decorators` setting names. A decorator is known by the last part of its name."""
    return [
        Start(module, name, "entry")
        for module in index.shipped
        if module.summary
        for decorator, _, name in (each.partition(" ") for each in module.summary.names["decorated"])
        if fnmatchcase(decorator, re.split("[.:]", pattern)[-1]) and meanings_of(index, module, name)
    ]


def find_subclasses(index: Index, pattern: str) -> list[Start]:
    """What an `entry-bases` setting names: the classes below a base, in the tree or outside it."""
    glob = pattern.replace(":", ".")
    return [
        Start(cls.home, cls.short_name, "entry")
        for cls in index.classes.values()
        if cls.home.role is Role.PRODUCTION and meanings_of(index, cls.home, cls.short_name)
        for bases in [[*(each.name for each in cls.mro[1:]), *cls.outside]]
        if any(fnmatchcase(base, glob) or fnmatchcase(base, f"*.{glob}") for base in bases)
    ]


def meanings_of(index: Index, module: Module, attribute: str) -> list[Meaning]:
    first, *rest = attribute.split(".")
    found = index.member(module, first)
    for name in rest:
        definers = [each.definer(name) for each in found if isinstance(each, Class)]
        found = [None] if None in found else []
        found += (each for definer in definers if definer for each in index.class_member(definer, name))
    return found
