"""`audit hook`, for a coding agent's stop hook.

Exit 2 sends the agent back to work, so nothing but a finding may cause it: not a wrong option, a broken
setting or a crash. The agent can mend none of those, and would be sent back for ever.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.model import Finding
from livepath_audit.analysis.reuse import digest
from livepath_audit.analysis.store import Cache, default_cache_dir
from livepath_audit.check.gates import check_gates
from livepath_audit.check.run import PARTS, CheckRun, Results
from livepath_audit.cli.common import Request, run
from livepath_audit.cli.context import open_context, project_around
from livepath_audit.errors import AuditError, CannotCheck
from livepath_audit.project.git import Repository
from livepath_audit.project.text import decode
from livepath_audit.report.text import brief_findings, count, printable

# How often the same findings may send one conversation back. Some agents do not say that they are retrying.
_MOST_REPEATS = 3
_MOST_FINDINGS = 8


class _NeverBlocksByMistake(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            _tell_the_user(f"audit could not check: {error.format_message()}")
            ctx.exit(0)


@click.command(cls=_NeverBlocksByMistake)
@click.argument("path", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--since", metavar="REV", help="The base of the change. The default is the main branch.")
@click.option("--mutate", is_flag=True, help="Also mutate the change and run its tests. This runs your code.")
def hook(path: Path | None, since: str | None, mutate: bool) -> None:
    """Send a coding agent back to work if its change has findings.

    Reads the stop hook's JSON on standard input. Exits 2 with the findings on standard error, and else 0.
    """
    event = _read_event()
    if event.get("status") in ("aborted", "error"):
        return
    try:
        root = path or project_around(_working_folder(event))
        results = _check(root, since, mutate)
    except Exception as error:
        cause = str(error) if isinstance(error, AuditError) else repr(error)
        _tell_the_user(f"audit could not check: {cause}")
        return
    failing = [each for each in results.findings if each.fails] if results else []
    repeats = _count_repeats(root, event, failing)
    if not failing:
        if results and (caveats := _caveats(results)):
            _tell_the_user(*caveats)
        return
    total, lines = count(len(failing), "finding"), brief_findings(failing, _MOST_FINDINGS)
    if event.get("stop_hook_active") or event.get("loop_count") or repeats > _MOST_REPEATS:
        _tell_the_user(f"audit let the agent stop with {total} still open:", *lines)
        return
    advice = "Mend each one. If one is intended, put a comment `audit: allow RULE: REASON` on its line."
    message = "\n".join([f"audit: this change has {total}.", *lines, advice])
    if "loop_count" in event:  # Cursor takes its next prompt from standard output.
        click.echo(json.dumps({"followup_message": message}))
        return
    click.echo(message, err=True)
    raise SystemExit(2)


def _read_event() -> dict[str, Any]:
    with suppress(ValueError, OSError, RecursionError):
        event = {} if sys.stdin.isatty() else json.loads(decode(sys.stdin.buffer.read()))
        return event if isinstance(event, dict) else {}
    return {}


def _working_folder(event: dict[str, Any]) -> Path:
    roots = event.get("workspace_roots")
    named = (event.get("cwd"), *(roots if isinstance(roots, list) else ()))
    return next((Path(each) for each in named if isinstance(each, str) and Path(each).is_dir()), Path())


def _check(root: Path, since: str | None, mutate: bool) -> Results | None:
    """None if nothing has changed."""
    with Repository(root) as repository:
        if not repository.commit_id("HEAD"):
            raise CannotCheck("there is no commit yet to compare the change with")
        since = since or repository.main_branch()
        if not repository.touched(repository.merge_base(since)):
            return None
    with open_context(Request(root), since) as context:
        checks, skip = CheckRun(context, PARTS), context.project.config.skip
        static = [each for each in PARTS if not each.runs_code and each.name not in skip]
        run(lambda _: checks.add(static), is_quiet=True)
        if mutate and checks.results().exit_code != 1:
            context.gates = []  # The declared gates are left to CI.
            checks.add([each for each in PARTS if each.run is check_gates])
        return checks.results()


def _caveats(results: Results) -> list[str]:
    """What the user should know of a pass. An agent can write a waiver as easily as it can mend a finding."""
    causes = [each for part in results.parts for each in part.could_not_check]
    waivers = [each for each in results.waived if each.new]
    return [
        *(f"audit could not check everything: {each}" for each in causes[:1]),
        *(f"audit: {e.path}:{e.line} newly waives {e.rule}: {e.reason}" for e in waivers[:_MOST_FINDINGS]),
    ]


def _count_repeats(root: Path, event: dict[str, Any], findings: list[Finding]) -> int:
    """How many stops in a row of this conversation have had just these findings."""
    cache = Cache(default_cache_dir())
    key = digest("hook", str(root.resolve()), event.get("session_id") or event.get("conversation_id"))
    now = digest(sorted((each.rule, each.path, each.symbol) for each in findings)).encode()
    before, _, times = (cache.get(key) or b"").partition(b" ")
    repeats = int(times) + 1 if before == now else 1
    cache.put(key, b"%s %d" % (now, repeats))
    return repeats


def _tell_the_user(*lines: str) -> None:
    """After exit 0, the agents show `systemMessage` and hide standard error."""
    message = "\n".join(printable(click.unstyle(each)) for each in lines)
    click.echo(json.dumps({"systemMessage": message}))
    click.echo(message, err=True)
