"""The `audit` command."""

from typing import Any

import click

from livepath_audit.cli.check import check, owed
from livepath_audit.cli.graph import graph
from livepath_audit.cli.init import init
from livepath_audit.cli.mutate import mutate
from livepath_audit.cli.reachability import reachability
from livepath_audit.cli.records import history, status, sync
from livepath_audit.cli.review import affected, review
from livepath_audit.cli.trace import trace
from livepath_audit.cli.why import why
from livepath_audit.errors import AuditError
from livepath_audit.report.text import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AuditError as error:
            click.echo(f"audit: {printable(str(error))}", err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(130)  # Click's own status for it is 1, which here means findings.


@click.group(
    "audit",
    cls=_Commands,
    commands=[
        check,
        review,
        affected,
        owed,
        status,
        history,
        sync,
        reachability,
        why,
        graph,
        trace,
        init,
        mutate,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
def main() -> None:
    """Say whether production, an opt-in setting, only a test, or nothing reaches your code.

    \b
    Exit status: 0 nothing to report, 1 findings,
    2 wrong call or configuration, 3 could not check.
    """
