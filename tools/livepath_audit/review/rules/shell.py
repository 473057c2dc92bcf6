"""`lost-exit-status`: a shell step that passes although a command in it failed."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from livepath_audit.analysis.since import cancel
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.commands import NEVER_FAILS, TEST_RUNNERS, program
from livepath_audit.project.manifests.scripts import is_yaml, scripts_in
from livepath_audit.project.manifests.shell import Block, Command, Pipeline, Script
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult, Span
from livepath_audit.syntax.native.nodes import one_line

# Commands whose failure is an answer, or of no interest.
_INCIDENTAL = (
    NEVER_FAILS
    | {"grep", "egrep", "rg", "find", "which", "type", "awk", "uniq", "yes", "uname", "nproc", "rm", "rmdir"}
    | {"kill", "pkill", "dirname", "basename", "test", "[", "read", "diff", "wait"}
)
_DECLARATIONS = ("local", "export", "readonly", "declare", "typeset")
_RUNNER = re.compile(r"(?i)python|.test|test.|check|cmake|ninja|gate")


class _Loss(NamedTuple):
    path: str
    line: int
    code: str
    problem: str
    repair: str


def check(change: Change) -> RuleResult:
    result = RuleResult(0, [])
    now: list[_Loss] = []
    before: list[_Loss] = []
    for file in (each for each in change.files if change.is_own(each.path)):
        now += _losses(file.path, file.new_text, result)
        before += _losses(file.path, file.old_text, RuleResult(0, []))
    new = set(cancel(now, before, lambda each: "".join(each.code.split()), lambda e: (e.path, e.problem))[0])
    for loss in now:
        shown = f"`{one_line(loss.code).replace('`', chr(39))}` {loss.problem}"
        spans = [Span(loss.path, loss.line, loss.line)]
        result.hits.append(Hit(loss.path, loss.line, shown, loss.repair, spans=spans, is_new=loss in new))
    return result


def _losses(path: str, text: str, result: RuleResult) -> list[_Loss]:
    """At most one for each line. The commands are counted in `result`, with what could not be read."""
    problems: dict[int, tuple[str, str]] = {}
    errors: list[int] = []
    try:
        for script in scripts_in(path, text, errors):
            if script.is_shell:
                result.count += len(script.block)
                problems |= dict(reversed(list(_Shell(script).problems(script.block))))
            if script.ignored_at and is_yaml(path):
                problems[script.ignored_at] = "lets the step fail unnoticed", "Remove it"
            elif script.ignored_at and script.block and _is_runner(script.block[0].stages[0]):
                problems[script.ignored_at] = "has its failure ignored by make", "Remove the `-`"
    except SourceError as error:
        result.could_not_check.append(f"{path}: {error}")
    result.could_not_check += (f"{path}:{line}: this syntax is not understood" for line in errors)
    lines = text.split("\n")
    return [_Loss(path, line, _continued(lines, line), *problems[line]) for line in sorted(problems)]


def _continued(lines: list[str], line: int) -> str:
    """A line of a file with the lines that continue it."""
    end = line
    while end < min(len(lines), line + 50) and lines[end - 1].rstrip().endswith(("\\", "|", "&&")):
        end += 1
    code = " ".join(each.strip().removesuffix("\\") for each in lines[line - 1 : end])
    return code.removeprefix("- ").removeprefix("run: ").lstrip("@")


class _Shell:
    """Goes through a script in source order, and follows its `set` commands."""

    def __init__(self, script: Script) -> None:
        self._options = script.options

    def problems(self, block: Block) -> Iterator[tuple[int, tuple[str, str]]]:
        """The line, the problem and the repair of each lost status. Conditions are meant to fail."""
        for position, pipeline in enumerate(block):
            words = program(pipeline.stages[0].words)
            if words[0] == "set":
                self._options = self._options.after(words[1:])
            for branch in (branch for command in pipeline.stages for branch in command.branches):
                yield from self.problems(branch.body)
            for substitution in pipeline.stages[0].substitutions if words == [":"] else ():
                if substitution and program(substitution[0].stages[0].words)[0] in (
                    "pytest",
                    "ctest",
                    "make",
                ):
                    yield from self.problems(substitution)  # As in `log=$(pytest | tail)`.
            # What else is on its line, or is joined to it by `&&` or `||`.
            following = block[position + 1 : position + 10]
            rest: Block = []
            for earlier, later in zip([pipeline, *following], following, strict=False):
                if earlier.operator == ";" and later.line > earlier.end_line:
                    break
                rest.append(later)
            nearby = " ".join(c.code[:200] for p in following[: len(rest) + 1] for c in p.stages)
            problem = self._problem(pipeline, rest, not following) or _masked(pipeline.stages[0])
            if problem and "$?" not in nearby and "PIPESTATUS" not in nearby:
                yield pipeline.line, problem

    def _problem(self, pipeline: Pipeline, rest: Block, is_last: bool) -> tuple[str, str] | None:
        *piped, last = pipeline.stages
        if not self._options.pipefail and not all(map(_is_incidental, piped)):
            return "has only the status of the pipe's last command", "Run `set -o pipefail` first"
        if _is_incidental(last):
            return None
        if pipeline.operator == "||" and rest and all(_succeeds(each.stages[0]) for each in rest):
            return f"hides every failure behind `|| {program(rest[0].stages[0].words)[0]}`", "Let it fail"
        if pipeline.operator == ";" and _is_runner(last) and not (self._options.errexit or is_last):
            return "goes on to other commands whether or not it failed", "Run `set -e` first"
        return None


def _masked(command: Command) -> tuple[str, str] | None:
    """`export X=$(command)` and `echo $(command)` succeed whatever the command does."""
    name = "".join(command.words[:1])
    for inner in (block[0].stages[0] for block in command.substitutions if block):
        is_declared = name in _DECLARATIONS and not _is_incidental(inner)
        if is_declared or (name in ("echo", "printf") and _is_runner(inner)):
            problem = "has the status of the outer command, not of the substituted one"
            return problem, "Assign the output on a line of its own"
    return None


def _is_incidental(command: Command) -> bool:
    if command.branches:
        return all(_is_incidental(c) for each in command.branches for p in each.body for c in p.stages)
    return program(command.words)[0] in _INCIDENTAL


def _is_runner(command: Command) -> bool:
    name = program(command.words)[0]
    return name in TEST_RUNNERS or bool(_RUNNER.search(name))


def _succeeds(command: Command) -> bool:
    words = program(command.words)
    if words[0] in ("{", "("):
        return all(_succeeds(p.stages[0]) for each in command.branches for p in each.body)
    return (words[0] in ("true", ":", "echo") and not command.words[0].count("=")) or words == ["exit", "0"]
