"""Every test file runs, and every gate command selects something and is able to fail."""

import re
from collections.abc import Iterator

from livepath_audit.analysis.model import Finding
from livepath_audit.check.matrices import spec_paths
from livepath_audit.check.part import Context, Outcome, finding
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.commands import TEST_RUNNERS, programs
from livepath_audit.project.manifests.shell import Script
from livepath_audit.records.library import row_of
from livepath_audit.records.markdown import Section
from livepath_audit.records.registration.exit_status import why_it_cannot_fail
from livepath_audit.records.registration.selection import Suites

_LIVE = ("ACTIVE", "GATING", "PARTIAL", "DONE")
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console")
_PROGRAM = re.compile(r"python[\d.]*|bash|sh|cmake|ninja|go|npm|just|audit|git|echo|exit|true|.+\.sh")


def check_tests(context: Context) -> Outcome:
    declared = {
        (gate.path, command): mutation.line
        for gate in context.gates
        for mutation in reversed(gate.mutations)
        for command in (mutation.command, *mutation.controls)
    }
    suites = Suites(context.library, [command for _, command in declared])
    files = list(suites.test_files())
    findings = [
        finding(
            "unregistered-test", each.path, each.line, f"these tests never run: {each.problem}", each.path
        )
        for each in files
        if each.problem
    ]
    for (path, command), fallback in declared.items():
        lines = enumerate(context.library.read(path).split("\n"), 1)
        line = next(
            (number for number, text in lines if re.search(rf"[\"']{re.escape(command)}[\"']", text)),
            fallback,
        )
        findings += _command_findings(suites, path, line, command)
    quoted = 0
    for path, heading, commands, is_live in _gate_sections(context):
        quoted += len(commands)
        faults = [_command_findings(suites, path, line, command) for line, command in commands]
        # A section also quotes commands that only set up or print. One that can fail is enough.
        has_gate = not all(faults) or any(gate.row.upper() == row_of(path) for gate in context.gates)
        findings += [
            each for found in faults for each in found if not (has_gate and each.rule == "gate-cannot-fail")
        ]
        if is_live and not commands and not has_gate:
            findings.append(
                finding("gate-cannot-fail", path, heading, "this live row's Gates quote no command", path)
            )
    commands_checked = len(declared) + quoted
    notes = [f"test files: {len(files)}; gate commands: {commands_checked}"] if commands_checked else []
    return Outcome(len(files) + commands_checked, "item" if notes else "test file", findings, notes)


def _command_findings(suites: Suites, path: str, line: int, command: str) -> list[Finding]:
    script, rule = Script(command), "malformed-record"
    try:
        if script.tree.error_line():
            # The grammar lacks some of the shell's syntax, so only a plain mistake is reported.
            is_unclosed = (
                "<<" not in command and "$" not in command and any(command.count(q) % 2 for q in "'\"")
            )
            problem = "has an unclosed quote" if is_unclosed else ""
        elif reason := why_it_cannot_fail(script.block, script.options):
            rule, problem = "gate-cannot-fail", f"cannot fail: {reason}"
        else:
            reason = suites.why_it_selects_nothing(script)
            rule, problem = "gate-selects-nothing", reason and f"selects nothing: {reason}"
    except SourceError as error:
        problem = f"cannot be read: {error}"
    shown = " ".join(command.split())[:200]
    return [finding(rule, path, line, f"`{shown}` {problem}", command)] if problem else []


def _gate_sections(context: Context) -> Iterator[tuple[str, int, list[tuple[int, str]], bool]]:
    """A spec whose rows are all still to be built is left out: its tests need not exist yet."""
    live: dict[str, bool] = {}
    for row in context.matrices.rows:
        for path in spec_paths(context, row):
            live[path] = live.get(path, False) or row.state in _LIVE
    for path in context.library.specs:
        sections = context.library.sections(path, r"\bgates?\b") if live.get(path, True) else []
        chosen = [
            each
            for each in sections
            if any(re.match(r"gates?\s*(?:$|[(:]|and )", s.title) for s in each.lineage())
        ]
        if chosen:
            yield (
                path,
                chosen[0].heading.line,
                [each for section in chosen for each in _quoted(section)],
                path in live,
            )


def _quoted(section: Section) -> Iterator[tuple[int, str]]:
    spans = [(span.line, span.text) for text in section.texts() for span in text.spans if span.kind == "code"]
    scripts = [(fence.line + 1, fence.content) for fence in section.fences if fence.info in _SHELLS]
    for line, code in spans + scripts:
        prompted = re.findall(r"(?m)^\$ (.*(?:\\\n.*)*)", code)
        # The lines of a quoted block are run one by one, and each is watched.
        command = "\n".join(prompted) or code.strip()
        command = f"set -e\n{command}" if "\n" in command.replace("\\\n", "") else command
        if _is_command(command):
            yield line, command


def _is_command(code: str) -> bool:
    """False for a name, an expression, or a pattern such as `pytest <file>`."""
    if re.search(r"<\w[\w -]{0,80}>|\.\.\.|\u2026", code):
        return False
    first = code.partition(" ")[0][:500]
    is_built = re.search(r"(?:build|bin).*/", first) and re.search(r"/[\w-]+$", first)
    if first.startswith("./") or (is_built and not first.startswith(("/usr/", "/bin/"))):
        return True
    try:
        return any(
            words[0] in TEST_RUNNERS or _PROGRAM.fullmatch(words[0]) for words in programs(Script(code))
        )
    except SourceError:
        return False
