"""Declared gates that ask for less, and limits and exclusions in settings, scripts and CI jobs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import PurePosixPath

from livepath_audit.errors import UsageError
from livepath_audit.mutation import model
from livepath_audit.mutation.edits import describe
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.gates import GATES_FOLDER, Gate, Mutation, parse_gate
from livepath_audit.mutation.run import gate_scenarios
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, Span
from livepath_audit.syntax.comments import without_comments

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
_TEXT_TOOL = re.compile(
    r"[\s!(]*(?:[ef]?grep|rg|ag|test|\[+|diff|cmp|cat|sed|awk|wc|head|tail|git|\w+sum|cd|echo|exit|true)(?:\s|$)"
)


def relaxed(change: Change) -> Iterator[Hit]:
    added = [_read_gate(f.path, f.new_text) for f in change.files if _is_gate(f) and f.before is None]
    moved = {mutation.change for gate in added for mutation in gate.mutations}
    for file in change.files:
        if _is_gate(file) and file.before is not None:
            yield from _gate(change, file, moved)
        if SETTINGS.search(file.path) and file.before is not None:
            yield from _limits(file)
            yield from _exclusions(file)


def _is_gate(file: File) -> bool:
    return file.path.startswith(GATES_FOLDER + "/") and file.path.lower().endswith(".toml")


def _read_gate(path: str, text: str) -> Gate:
    try:
        return parse_gate(path, text)
    except UsageError:  # A gate that is still there is refused, with its line, when the gates are loaded.
        return Gate(PurePosixPath(path).stem, path, (), (), ())


def _gate(change: Change, file: File, moved: set[model.Change]) -> Iterator[Hit]:
    """`moved` has the mutations of the gates that the change adds."""
    old, new = _read_gate(file.path, file.old_text), _read_gate(file.path, file.new_text)
    row, gone = old.row, {each.short_name for each in change.removed}
    staying = [each.change for each in old.mutations if each.change not in moved]
    kept = [each for each in staying if gone.isdisjoint(re.findall(r"\w+", str(astuple(each))))]
    had, has = (sum(len(each.controls) for each in gate.mutations) for gate in (old, new))
    if len(new.mutations) < len(kept):
        problem = f"the gate {row} " + ("was removed" if file.after is None else "lost a mutation")
    elif has < had and len(new.mutations) == len(old.mutations):
        problem = f"the gate {row} lost a control"
    elif len(new.needs) > len(old.needs):
        problem = f"the gate {row} has a new need, so fewer machines run it"
    elif swapped := _swapped(change, old, new, moved):
        problem = f"the gate {row} no longer makes a mutation that still applies: {describe(swapped)}"
    elif any(map(_only_reads_text, new.mutations)) and not any(map(_only_reads_text, old.mutations)):
        problem = f"the gate {row} now only reads the source, so it goes red whatever the tests notice"
    else:
        return
    span = Span(file.path, 1, file.new_text.count("\n") + 1)
    yield Hit(file.path, 1, problem, "Restore it", row, [span], subjects=(row,), waivable_anywhere=True)


def _swapped(change: Change, old: Gate, new: Gate, moved: set[model.Change]) -> model.Change | None:
    """A mutation that gave way to another, although the code that it names is still there."""
    tree = WorkingTree(change.project.root.resolve())
    kept = moved | {each.change for each in new.mutations}
    for mutation in (each for each in old.mutations if each.change not in kept):
        with suppress(UsageError):
            # One mutation can be spelt in several ways.
            was = gate_scenarios(tree, replace(old, mutations=(mutation,)))[0].mutants
            if all(each.mutants != was for each in gate_scenarios(tree, new)):
                return mutation.change
    return None


def _only_reads_text(mutation: Mutation) -> bool:
    commands = re.split(r"&&|\|\|?|[;\n]", re.sub(r"'[^']*'|\"[^\"]*\"", "", mutation.command))
    return all(_TEXT_TOOL.match(each) for each in commands if each.strip())


def _matches(pattern: re.Pattern[str], text: str, path: str) -> list[tuple[int, re.Match[str]]]:
    """The matches outside comments, each with its line."""
    lines = enumerate(without_comments(text, path).split("\n"), 1)
    return [(number, found) for number, line in lines for found in pattern.finditer(line[:2000])]


def _limits(file: File) -> Iterator[Hit]:
    sides: list[dict[str, list[tuple[int, re.Match[str]]]]] = [defaultdict(list), defaultdict(list)]
    for side, text in zip(sides, (file.old_text, file.new_text), strict=True):
        for line, found in _matches(_LIMIT, text, file.path):
            side[found["name"]].append((line, found))
    for name, limits in sides[1].items():
        old, new = (sorted(found["value"] for _, found in side[name]) for side in sides)
        if len(old) != len(new) or old == new:  # Limits that were added or reordered cannot be paired.
            continue
        for (_, was), (line, now) in zip(sides[0][name], limits, strict=True):
            growth = float(now["value"]) - float(was["value"])
            if growth < 0 if now["floor"] else growth > 0:
                verb, spans = "lowered" if now["floor"] else "widened", [Span(file.path, line, line)]
                problem = f"`{name}` was {verb} from {was['value']} to {now['value']}"
                yield Hit(file.path, line, problem, "Restore it", name, spans, subjects=(name,))


def _exclusions(file: File) -> Iterator[Hit]:
    before = [found[1] or found[0] for _, found in _matches(_EXCLUSION, file.old_text, file.path)]
    now = [(line, found[1] or found[0]) for line, found in _matches(_EXCLUSION, file.new_text, file.path)]
    for line, text in now if len(now) > len(before) else ():
        if text not in before:
            problem = f"`{text}` leaves out a test that ran before"
            yield Hit(file.path, line, problem, "Let it run", text, [Span(file.path, line, line)])
