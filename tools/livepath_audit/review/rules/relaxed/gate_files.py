"""Declared gates that ask for less, and limits and exclusions in settings, scripts and CI jobs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from livepath_audit.errors import SourceError
from livepath_audit.mutation.gates import GATES_FOLDER
from livepath_audit.project.manifests.tables import parse_toml
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, Span

SETTINGS = re.compile(
    r"(?i)(?:\.(?:toml|cfg|ini|ya?ml|sh|bash|mk|cmake)|makefile|CMakeLists\.txt|\.coveragerc)$"
)
_LIMIT = re.compile(
    r"(?i)(?<![\w-])-{0,2}(?P<name>(?P<floor>[\w-]*fail[_-]under[\w-]*|min[_-](?:cov|acc|score|cos|speed|anchors)[\w-]*)"
    r"|(?:[\w-]*[_-])?(?:[ar]?tol|tolerance|max[_-](?:abs[_-]|rel[_-])?(?:err(?:or)?|diff)))"
    r"[\"']?[ \t]*(?:[:?]?=|:|[ \t])[ \t\"']*(?P<value>\d*\.?\d+(?:e[-+]?\d+)?)"
)
_EXCLUSION = re.compile(
    r"--deselect[= ]\S+|pytest\b.*?(--ignore(?:-glob)?[= ]\S+)|\bDISABLED\s+(?:TRUE|ON|1)\b"
)


def relaxed(change: Change) -> Iterator[Hit]:
    added = [_mutations(file.new_text) for file in change.files if _is_gate(file) and file.before is None]
    for file in change.files:
        if _is_gate(file) and file.before is not None:
            yield from _gate(change, file, added)
        if SETTINGS.search(file.path) and file.before is not None:
            yield from _limits(file)
            yield from _exclusions(file)


def _is_gate(file: File) -> bool:
    return file.path.startswith(GATES_FOLDER + "/") and file.path.lower().endswith(".toml")


def _table(text: str) -> dict[str, Any]:
    try:
        return parse_toml(text)
    except SourceError:
        return {}  # A gate that is still there is refused, with its line, when the gates are loaded.


def _mutations(text: str) -> list[dict[str, Any]]:
    found = _table(text).get("mutations")
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _listed(text: str, key: str) -> int:
    values = [table.get(key) for table in (_table(text), *_mutations(text))]
    return sum(len(each) for each in values if isinstance(each, list))


def _gate(change: Change, file: File, added: list[list[dict[str, Any]]]) -> Iterator[Hit]:
    row = file.path.rpartition("/")[2].rpartition(".")[0]
    old, new = _mutations(file.old_text), _mutations(file.new_text)
    gone = {each.name.rpartition(".")[2] for each in change.removed}
    moved = [mutation for mutations in added for mutation in mutations]
    kept = [
        each
        for each in old
        if each not in moved and gone.isdisjoint(re.findall(r"\w+", str([*each.values()])))
    ]
    if len(new) < len(kept):
        problem = f"the gate {row} " + ("was removed" if file.after is None else "lost a mutation")
    elif (
        new
        and _listed(file.new_text, "controls") < _listed(file.old_text, "controls")
        and len(new) == len(old)
    ):
        problem = f"the gate {row} lost a control"
    elif _listed(file.new_text, "needs") > _listed(file.old_text, "needs"):
        problem = f"the gate {row} has a new need, so fewer machines run it"
    else:
        return
    span = Span(file.path, 1, file.new_text.count("\n") + 1)
    yield Hit(file.path, 1, problem, "Restore it", row, [span], subjects=(row,), waivable_anywhere=True)


def _code(text: str) -> list[str]:
    return [re.sub(r"(?<!\S)#.*", "", line[:2000]) for line in text.split("\n")]


def _limits(file: File) -> Iterator[Hit]:
    sides: list[dict[str, list[tuple[int, re.Match[str]]]]] = [defaultdict(list), defaultdict(list)]
    for side, text in zip(sides, (file.old_text, file.new_text), strict=True):
        for number, code in enumerate(_code(text), 1):
            for found in _LIMIT.finditer(code):
                side[found["name"]].append((number, found))
    for name, limits in sides[1].items():
        for (_, was), (line, now) in zip(sides[0][name], limits, strict=False):
            growth = float(now["value"]) - float(was["value"])
            is_same_list = sorted(each["value"] for _, each in limits) == sorted(
                e["value"] for _, e in sides[0][name]
            )
            if (
                len(limits) == len(sides[0][name])
                and not is_same_list
                and (growth < 0 if now["floor"] else growth > 0)
            ):
                verb = "lowered" if now["floor"] else "widened"
                problem = f"`{name}` was {verb} from {was['value']} to {now['value']}"
                yield Hit(
                    file.path,
                    line,
                    problem,
                    "Restore it",
                    name,
                    [Span(file.path, line, line)],
                    subjects=(name,),
                )


def _exclusions(file: File) -> Iterator[Hit]:
    before = [found[1] or found[0] for line in _code(file.old_text) for found in _EXCLUSION.finditer(line)]
    now = [
        (n, f[1] or f[0]) for n, line in enumerate(_code(file.new_text), 1) for f in _EXCLUSION.finditer(line)
    ]
    for line, text in now if len(now) > len(before) else ():
        if text not in before:
            problem = f"`{text}` leaves out a test that ran before"
            yield Hit(file.path, line, problem, "Let it run", text, [Span(file.path, line, line)])
