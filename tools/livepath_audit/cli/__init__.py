"""The `audit` command. A subcommand is imported only when it is used, which keeps start-up quick."""

from typing import Any

import click

from livepath_audit import VERSION
from livepath_audit.errors import AuditError
from livepath_audit.report.text import printable


def _import_commands(name: str | None) -> list[click.Command]:
    """The command with this name and the others in its module, or every command for None."""
    commands: list[click.Command] = []
    if name in (None, "check", "owed", "review", "affected", "status", "history", "sync"):
        from livepath_audit.cli.check import affected, check, history, owed, review, status, sync

        commands += [check, owed, review, affected, status, history, sync]
    if name in (None, "reachability"):
        from livepath_audit.cli.reachability import reachability

        commands += [reachability]
    if name in (None, "why", "graph"):
        from livepath_audit.cli.queries import graph, why

        commands += [why, graph]
    if name in (None, "init"):
        from livepath_audit.cli.init import init

        commands += [init]
    if name in (None, "hook"):
        from livepath_audit.cli.hook import hook

        commands += [hook]
    if name in (None, "mcp"):
        from livepath_audit.cli.mcp import mcp

        commands += [mcp]
    if name in (None, "mutate"):
        from livepath_audit.cli.mutate import mutate

        commands += [mutate]
    if name in (None, "fix"):
        from livepath_audit.cli.fix import fix

        commands += [fix]
    if name in (None, "trace"):
        from livepath_audit.cli.trace import trace

        commands += [trace]
    return commands


class _LazyGroup(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For a mistyped name, click needs all the commands in order to suggest one.
        for command in _import_commands(cmd_name) or _import_commands(None):
            self.add_command(command)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(str(command.name) for command in _import_commands(None))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AuditError as error:
            click.echo(f"audit: {printable(str(error))}", err=True)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(130)  # Click would exit with 1, which here means findings.


@click.group("audit", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="audit", message="%(prog)s %(version)s")
def main() -> None:
    """Say whether production, an opt-in setting, only a test, or nothing reaches your code.

    \b
    Exit status: 0 nothing to report, 1 findings,
    2 wrong call or configuration, 3 could not check.
    """
