"""`audit mcp`: a Model Context Protocol server on standard input and output."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from livepath_audit import VERSION
from livepath_audit.analysis.why import explain
from livepath_audit.check.part import Context
from livepath_audit.check.run import PARTS, CheckRun
from livepath_audit.cli.common import FOLDER, Request, static_root_options
from livepath_audit.cli.context import open_context
from livepath_audit.cli.resident import Resident
from livepath_audit.errors import AuditError, UsageError
from livepath_audit.mutation.gates import GATES_FOLDER
from livepath_audit.project.git import Repository
from livepath_audit.report.review import render_affected
from livepath_audit.report.text import brief_findings, count, finding_total, printable, render_explanations
from livepath_audit.review.affected import affected as affected_by

if TYPE_CHECKING:
    from mcp.server import MCPServer

_MOST_FINDINGS, _MOST_LINES = 20, 60
_INSTRUCTIONS = (
    "Says whether production, only a test, or nothing reaches code here. It follows your edits. "
    "Call `check` before you finish a change, and `why` before you remove or rely on a function."
)


@click.command()
@click.argument("path", type=FOLDER, default=".")
@static_root_options
def mcp(**options: Any) -> None:
    """Serve why, dead_code, check, affected and mutate to a coding agent."""
    request = Request(**options)
    resident = Resident(request)
    server = _server(request, resident)
    threading.Thread(target=resident.watch, daemon=True).start()
    server.run()


def _server(request: Request, resident: Resident) -> "MCPServer":
    from mcp.server import MCPServer  # It is slow to load, and `audit --help` loads this module.
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    server = MCPServer("audit", instructions=_INSTRUCTIONS, version=VERSION, log_level="WARNING")
    reads = ToolAnnotations(read_only_hint=True, open_world_hint=False)
    runs = ToolAnnotations(
        title="Mutate (runs the project's code)", read_only_hint=False, open_world_hint=True
    )

    def answer(job: Callable[[], str]) -> str:
        try:
            return _shortened(click.unstyle(job()))
        except AuditError as error:
            raise ToolError(printable(str(error))) from error

    @server.tool(annotations=reads, structured_output=False)
    def why(symbol: str) -> str:
        """Say whether production reaches a function, by what chain, and what would be dead without it.

        For dead code, give the nearest place to wire it in. `symbol` is NAME, FILE::NAME or FILE:LINE.
        """
        return answer(
            lambda: resident.ask(lambda found: render_explanations(explain(found.analysis, symbol)))
        )

    @server.tool(annotations=reads, structured_output=False)
    def dead_code(path: str = "") -> str:
        """List the code that only tests, or nothing, reach, largest first. `path` picks a file or folder."""
        return answer(lambda: resident.ask(lambda context: _dead_code(context, path)))

    @server.tool(annotations=reads, structured_output=False)
    def check(since: str | None = None) -> str:
        """Run every static check. With `since`, a git revision such as HEAD, report only what is new."""
        return answer(lambda: resident.check(since, _check))

    @server.tool(annotations=reads, structured_output=False)
    def affected(since: str | None = None) -> str:
        """List the tests and gates that the change since a git revision can reach. The default is main."""
        return answer(lambda: resident.alone(lambda: _affected(request, since)))

    @server.tool(annotations=runs, structured_output=False)
    async def mutate(
        since: str | None = None,
        gates: list[str] | None = None,
        call: str | None = None,
        callee: str | None = None,
        guard: str | None = None,
        command: str | None = None,
    ) -> str:
        """RUNS THE PROJECT'S CODE: mutate it in a scratch copy, and say whether the tests notice.

        `since` mutates the change since a git revision, and `gates` names declared gates. `call` or `guard`
        is one FILE:LINE to disable, and needs `command`, the shell command that runs the tests.
        `callee` picks one of several calls on the line.
        """
        import anyio

        if not (since or gates or call or guard or (request.path / GATES_FOLDER).is_dir()):
            since = answer(lambda: _main_branch(request.path))
        if any(each.startswith("-") for each in gates or ()):
            raise ToolError("a gate's name cannot start with a dash")
        options = {"since": since, "call": call, "callee": callee, "guard": guard}
        words = [*(f"--{name}={value}" for name, value in options.items() if value), *(gates or ())]
        words += ["--", command] if command else []
        # In a process of its own, which ends with all that it started if the call is cancelled.
        program = [sys.executable, "-P", "-m", "livepath_audit", "mutate", *words]
        done = await anyio.run_process(program, cwd=request.path, stdin=subprocess.DEVNULL, check=False)
        text = (done.stdout + done.stderr).decode(errors="replace")
        verdict = {0: "Passed", 1: "Failed", 3: "Could not check"}.get(done.returncode)
        if verdict is None:
            raise ToolError(_shortened(text))
        return _shortened(f"{verdict}.\n{text}")

    return server


def _shortened(text: str) -> str:
    lines = text.strip().split("\n")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 2 : -1] = [f"({len(lines) - _MOST_LINES + 1} lines left out)"]
    return "\n".join(lines)


def _main_branch(root: Path) -> str:
    with Repository(root) as repository:
        return repository.main_branch()


def _dead_code(context: Context, path: str) -> str:
    root = context.project.root.resolve()
    report, path = context.report, os.path.relpath((root / path).resolve(), root).removesuffix(".")
    if path and not any(f"{each}/".startswith(f"{path}/") for each in context.project.files):
        raise UsageError(f"{path} is not among the audited files")
    found = [each for each in report.findings if each.rule == "unreached-code"]
    found = [each for each in found if not path or f"{each.path}/".startswith(f"{path}/")]
    unchecked = [*map(str, report.missing_roots), *(f"{e.path}: {e.cause}" for e in context.unread())]
    total = f"{count(len(found), 'cluster')} of dead code."
    return "\n".join([total, *_could_not_check(unchecked), *brief_findings(found, _MOST_FINDINGS)])


def _could_not_check(causes: list[str]) -> list[str]:
    return [printable(f"Could not check: {each}") for each in causes[:5]]


def _check(context: Context) -> str:
    checks, skip = CheckRun(context, PARTS), context.project.config.skip
    checks.add([part for part in PARTS if not part.runs_code and part.name not in skip])
    results = checks.results()
    verdict = {0: "Passed", 1: "Failed", 3: "Not a pass"}[results.exit_code]
    unchecked = _could_not_check([each for part in results.parts for each in part.could_not_check])
    total = f"{verdict}: {finding_total(results.findings)}. No test was run; `mutate` does that."
    return "\n".join([total, *unchecked, *brief_findings(results.findings, _MOST_FINDINGS)])


def _affected(request: Request, since: str | None) -> str:
    with open_context(request, since or _main_branch(request.path)) as context:
        return render_affected(affected_by(context.change))
