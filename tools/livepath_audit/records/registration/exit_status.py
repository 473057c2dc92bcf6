"""Whether a shell command is able to fail."""

import re

from livepath_audit.project.manifests.commands import (
    MAX_INNER_SHELLS,
    NEVER_FAILS,
    TEST_RUNNERS,
    inner_script,
    program,
)
from livepath_audit.project.manifests.shell import Block, Command, Options, Pipeline

_ONLY_LISTS = {
    "pytest": {"--collect-only", "--co", "--fixtures"},
    "ctest": {"-N", "--show-only"},
    "cargo": {"--no-run", "--list"},
    "go": {"-list"},
    "jest": {"--listTests"},
    "mocha": {"--dry-run"},
    "make": {"-n", "--dry-run", "-i", "--ignore-errors"},
}


def idle_option(words: list[str]) -> str:
    """The option, if there is one, with which a test runner reports no failing test."""
    idle = _ONLY_LISTS.get(words[0], set()) | ({"--help", "--version"} if words[0] in TEST_RUNNERS else set())
    return min(idle.intersection(words), default="")


def why_it_cannot_fail(block: Block, options: Options, depth: int = 0) -> str:
    """Empty if a failure could reach the exit status, or if the code is too involved to tell."""
    # Why the status so far is certain to be zero, and how the next pipeline joins it.
    reason, joiner, hidden = "it runs nothing", ";", False
    for pipeline in block:
        last = pipeline.stages[-1]
        name, *arguments = program(last.words)
        is_involved = pipeline.is_negated or name == "trap" or (last.branches and name not in ("{", "("))
        if is_involved or depth > MAX_INNER_SHELLS or (name == "exit" and arguments != ["0"]):
            return ""
        options = options.after(arguments) if name == "set" else options
        own = _why_pipeline_cannot_fail(pipeline, options, depth)
        if name == "{" and not own and "exit" in last.code:  # It may end the whole script.
            return ""
        hidden |= not reason
        if joiner == "||":
            reason = reason or (own and f"`|| {name}` hides every failure")
        elif joiner == "&&":
            reason = reason and own
        else:
            reason = own and (f"its exit status is that of the last command, `{name}`" if hidden else own)
        if pipeline.operator == "&":
            reason = "it runs in the background, so its exit status is lost"
        if pipeline.operator == ";" and options.errexit and not reason:
            return ""
        joiner = pipeline.operator
    return reason


def _why_pipeline_cannot_fail(pipeline: Pipeline, options: Options, depth: int) -> str:
    reasons = [_why_command_cannot_fail(command, options, depth) for command in pipeline.stages]
    if options.pipefail or len(reasons) == 1:
        return reasons[-1] if all(reasons) else ""
    names = [program(command.words)[0] for command in pipeline.stages]
    if reasons[-1] or TEST_RUNNERS.intersection(names[:-1]):
        return f"the pipe loses the exit status of `{names[0]}`; start with `set -o pipefail`"
    return ""


def _why_command_cannot_fail(command: Command, options: Options, depth: int) -> str:
    name, *arguments = words = program(command.words)
    if script := inner_script(words):
        return why_it_cannot_fail(script.block, script.options, depth + 1)
    if name in ("{", "("):
        return why_it_cannot_fail(command.branches[0].body, options, depth + 1) if command.branches else ""
    if command.substitutions and ":" not in command.words and name == ":":  # As in `log=$(pytest)`.
        return why_it_cannot_fail(command.substitutions[-1], options, depth + 1)
    if name in NEVER_FAILS or name == "exit":
        return f"`{name}` tests nothing"
    prints = name == "git" and {"diff", "status", "log", "show"}.intersection(arguments)
    if prints and not {"--exit-code", "--quiet", "--check"}.intersection(arguments):
        return "this git command only prints"
    if name.startswith("python") and re.fullmatch(r"-c ?(?:pass|print\([^()]*\))?", " ".join(arguments[:2])):
        return "this Python program tests nothing"
    return (option := idle_option(words)) and f"with {option}, {name} reports no failing test"
