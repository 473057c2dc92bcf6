"""Checks that the command ran the mutant, and not an installed package or a stale binary.

The cheapest evidence comes first: what the import hook saw in Python processes, then a rerun with probes that
leave a mark, and last a rerun with the files made unreadable.
"""

import ast
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from livepath_audit.errors import SourceError
from livepath_audit.mutation.child.probes import add_first, add_probes, add_queries
from livepath_audit.mutation.counts import failed_to_build
from livepath_audit.mutation.edits import changed_lines
from livepath_audit.mutation.model import Edit, Mutant
from livepath_audit.mutation.scratch import ScratchCopy
from livepath_audit.mutation.toolchains import toolchain_of
from livepath_audit.mutation.trial import Observation
from livepath_audit.syntax.registry import JAVASCRIPT, PYTHON, language_of, parse_file
from livepath_audit.syntax.rewrites import Answers

Rerun = Callable[[tuple[Edit, ...]], Observation]
MAKE_MARK = "__import__('os').makedirs({!r}, exist_ok=True)"


@dataclass(frozen=True)
class Probe:
    edits: tuple[Edit, ...]
    marks_loading: bool
    marks_line: bool


def probes_of(edits: tuple[Edit, ...], marks: Path) -> Iterator[Probe]:
    """The probes to try, most informative first. A constant function or a ban on unsafe code rejects some."""
    code = [edit for edit in edits if edit.after is not None and language_of(edit.path)]
    is_python = all(language_of(edit.path) is PYTHON for edit in code)
    for loading, line in [(True, True)] if is_python else [(True, True), (True, False), (False, True)]:
        try:
            probed = {edit.path: _probed(edit, marks, loading, line) for edit in code}
        except (SyntaxError, SourceError):  # For example, Python that is newer than this interpreter.
            return
        if not probed or None in probed.values():
            return
        yield Probe(
            tuple(replace(edit, after=probed.get(edit.path, edit.after)) for edit in edits), loading, line
        )


def made_invalid(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
    """The same files with invalid content. A command that still passes does not read them."""
    return tuple(replace(edit, after=b'\n#error "{[<\n)\x01"') for edit in edits)


def _probed(edit: Edit, marks: Path, loading: bool, line: bool) -> bytes | None:
    data, lines = edit.after or b"", changed_lines(edit) if line else []
    ran, loaded = str(marks / "line"), str(marks / "loaded")
    if language_of(edit.path) is PYTHON:
        return _probed_python(data, lines, ran, loaded)
    file = parse_file(edit.path, data)
    text = file.with_probes(lines, ran, loaded if loading else None) if file else None
    return None if text is None else text.encode()


def _probed_python(data: bytes, lines: list[int], ran: str, loaded: str) -> bytes:
    """Places the probes as the import hook does, for a process that the hook could not watch."""
    tree = ast.parse(data)
    add_probes(tree, [(line, -1, MAKE_MARK.format(ran)) for line in lines])
    add_first(tree, MAKE_MARK.format(loaded))
    return ast.unparse(tree).encode()


def answers_from_script(scratch: ScratchCopy, mutant: Mutant, rerun: Rerun) -> Answers:
    """Traces a file that the hook does not load, such as a script, by writing the probes into it."""
    edit = mutant.edits[0]
    try:
        tree = ast.parse(edit.before or b"")
    except SyntaxError:
        return {}
    add_queries(tree, [(number, *query) for number, query in enumerate(mutant.queries)], scratch.recorder)
    values = rerun((replace(edit, after=ast.unparse(tree).encode()),)).values
    return {query: values[number] for number, query in enumerate(mutant.queries)}


@dataclass(frozen=True)
class LoadCheck:
    """Whether the mutated file was loaded, and whether its changed line ran, if that is known."""

    loaded: bool
    line_ran: bool | None = None
    doubt: str = ""  # why the run says nothing about the mutant


def check_loading(
    scratch: ScratchCopy, edits: tuple[Edit, ...], observed: Observation, baseline: Observation, rerun: Rerun
) -> LoadCheck:
    python = [edit for edit in edits if language_of(edit.path) is PYTHON]
    if python and (check := _from_hook(scratch, python, observed, baseline, alone=len(python) == len(edits))):
        return check
    is_data = not all(language_of(edit.path) and edit.after is not None for edit in edits)
    if not observed.passed and (is_data or (observed.rebuilt and not python)):
        return LoadCheck(True)

    line_ran = None
    for probe in probes_of(edits, scratch.marks):
        probed = rerun(probe.edits)
        if probed.build_failed or (not probed.passed and not python and failed_to_build(probed.output)):
            continue
        if probed.events["line"] or probed.events["loaded"]:
            return LoadCheck(True, bool(probed.events["line"]) if probe.marks_line else None)
        # A browser leaves no mark, so a script that may have run in one is given the last check too.
        is_in_browser = all(language_of(edit.path) is JAVASCRIPT for edit in edits) and (
            not observed.passed
            or toolchain_of(edits[0].path).runs_unseen(scratch.root, edits[0].path, baseline.output)
        )
        if probe.marks_loading and not (is_data or is_in_browser):
            return LoadCheck(False, doubt=_why_not_loaded(edits, observed))
        line_ran = False if probe.marks_line and not is_in_browser else None
        break
    if rerun(made_invalid(edits)).passed:
        return LoadCheck(
            False, doubt=f"The command passes whatever {edits[0].path} holds, so it does not read this copy."
        )
    return LoadCheck(True, line_ran)


def _from_hook(
    scratch: ScratchCopy, edits: list[Edit], observed: Observation, baseline: Observation, alone: bool
) -> LoadCheck | None:
    """What the import hook saw in the command's Python processes. None if that does not settle it."""
    ran = observed.events["ran"]
    loaded = [edit for edit in edits if _is_among(edit, ran, scratch)]
    other = next((path for edit in edits for path in sorted(ran) if is_other_copy(edit, path, scratch)), None)
    if other and (observed.passed or not loaded):
        return LoadCheck(False, doubt=f"The command ran another copy of the code: {other}")
    if observed.events["line"] or (loaded and not observed.passed):
        return LoadCheck(True, True if observed.events["line"] else None)
    if not observed.passed and any(edit.path in baseline.imported for edit in edits if edit.after is None):
        return LoadCheck(True)
    if not alone or observed.events["unwatched"] or not observed.imported:
        return None
    if loaded:
        # A script or a test file is compiled by someone else, so it has no probe.
        return (
            LoadCheck(True, False)
            if all(str(scratch.root / edit.path) in observed.events["probed"] for edit in loaded)
            else None
        )
    return LoadCheck(False, False) if observed.passed else None


def _is_among(edit: Edit, ran: set[str], scratch: ScratchCopy) -> bool:
    """Whether the mutated file ran. A build may have copied it elsewhere, so equal content counts too."""
    namesakes = (path for path in ran if os.path.basename(path) == os.path.basename(edit.path))
    return str(scratch.root / edit.path) in ran or any(
        _content(path) == edit.after for path in namesakes if edit.after
    )


def is_other_copy(edit: Edit, path: str, scratch: ScratchCopy) -> bool:
    """Whether `path` is this module, or its package, from somewhere else."""
    file = scratch.root / edit.path
    top = file
    while (top.parent / "__init__.py").exists() and top.parent != scratch.root.parent:
        top = top.parent
    if path.startswith(str(top)) or not path.endswith((f"/{file.name}", f"/{top.name}/__init__.py")):
        return False
    if top == file:
        is_installed = os.path.basename(os.path.dirname(path)).endswith("-packages")
        return _content(path) != edit.after and (is_installed or _content(path) == edit.before)
    inner = file.relative_to(top.parent).as_posix()
    twin = path if path.endswith(f"/{inner}") else path.removesuffix(f"{top.name}/__init__.py") + inner
    is_ours = path.startswith(f"{scratch.root}/") and _content(twin) != edit.before
    return os.path.isfile(twin) and _content(twin) != edit.after and not is_ours


def _content(path: str) -> bytes | None:
    return Path(path).read_bytes() if os.path.isfile(path) else None


def _why_not_loaded(edits: tuple[Edit, ...], observed: Observation) -> str:
    path = edits[0].path
    if language_of(path) is PYTHON:
        return f"No process ran this copy of {path}. The command may be using an installed one."
    if not toolchain_of(path).LEAVES_BINARIES:
        return f"No test loads this copy of {path}. If the tests run a built one, is --build missing?"
    if not observed.rebuilt:
        return (
            f"Nothing was rebuilt, so the binary is stale or {path} is not in the build. Is --build missing?"
        )
    return f"No program that ran contains {path}: the binary is stale, or it does not link that file."
