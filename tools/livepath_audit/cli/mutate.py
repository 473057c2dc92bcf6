"""`audit mutate`."""

import os
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from livepath_audit.analysis.why import code_nodes, find_nodes
from livepath_audit.check.diff import DiffPlan
from livepath_audit.check.gates import UnmetGate, notes_on_derived, outcome_findings, plan_change, unmet_gates
from livepath_audit.check.scope import enclosing_project
from livepath_audit.cli.common import Request, emit, format_option, output_option, run
from livepath_audit.cli.context import open_context, with_progress
from livepath_audit.errors import CannotCheck, UsageError
from livepath_audit.mutation import evidence
from livepath_audit.mutation.edits.files import WorkingTree, inside
from livepath_audit.mutation.gates import GATES_FOLDER, Gate, load_gates
from livepath_audit.mutation.machine import describe_machine
from livepath_audit.mutation.model import (
    CAUGHT,
    FINDINGS,
    Change,
    DeleteCall,
    DisableGuard,
    FinishedScenario,
    Patch,
    Replace,
    Revert,
    Scenario,
    Site,
)
from livepath_audit.mutation.run import MutationRun, gate_scenarios, make_scenario
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.project.config import load_config
from livepath_audit.project.git import checkout_of
from livepath_audit.project.tree import open_project
from livepath_audit.records.library import Library
from livepath_audit.records.owed import OwedRow, load_owed
from livepath_audit.report.findings import FINDING_FORMATS, render_findings
from livepath_audit.report.json import render_json
from livepath_audit.report.mutation import render_scenario, render_totals
from livepath_audit.report.text import printable
from livepath_audit.syntax.names import split_file

_AD_HOC_GATE = "ad-hoc"
jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(1, 256), default=1, show_default=True, help="Mutations at once."
)
budget_option = click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Time for the mutations of --since. The default is the mutation-seconds setting, or 600.",
)


def show_progress(finished: FinishedScenario) -> None:
    """Prints one line for a mutation that was caught, and all the details for any other."""
    text = render_scenario(finished)
    is_brief = finished.result.outcome in (*CAUGHT, "not-run") or (finished.subject and not finished.output)
    click.echo(text.partition("\n")[0] if is_brief else text, err=True)


class _WithCommand(click.Command):
    """Everything after `--` is the test command, and everything before it is ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.params if isinstance(each, click.Option) and not each.is_flag]
        values = {flag: option.nargs for option in options for flag in option.opts}
        at = 0
        while at < len(args) and args[at] != "--":
            at += 1 + values.get(args[at], 0)
        rest = super().parse_args(ctx, args[:at])
        words = args[at + 1 :]
        is_shell_text = len(words) == 1 and not os.path.exists(words[0])
        ctx.params["command"] = words[0] if is_shell_text else shlex.join(words)
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@click.command(cls=_WithCommand)
@click.argument("rows", nargs=-1, metavar="[GATE]...")
@click.option("--call", multiple=True, metavar="SITE", help="Delete the call at this site.")
@click.option("--callee", metavar="NAME", help="Which call, if the site has several.")
@click.option("--guard", multiple=True, metavar="SITE", help="Disable the guard at this site.")
@click.option("--revert", multiple=True, metavar="FILE@REV", help="Put back the file as it was at REV.")
@click.option("--replace", multiple=True, nargs=3, metavar="SITE OLD NEW", help="Change text at this site.")
@click.option("--patch", multiple=True, metavar="FILE", help="Apply a unified diff.")
@click.option("--build", metavar="CMD", help="Run this before each run of COMMAND.")
@click.option("--control", multiple=True, metavar="CMD", help="This must stay green. Repeatable.")
@click.option("--since", metavar="REV", help="Also mutate what has changed since the merge base with REV.")
@click.option("--shard", metavar="K/N", help="Run the Kth of N shares of the mutations.")
@jobs_option
@budget_option
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), help="Seconds, instead of 5 x baseline + 5."
)
@click.option("--record", is_flag=True, help="Store the evidence in .agents/evidence.")
@output_option
@format_option("text", "json", *FINDING_FORMATS)
def mutate(
    rows: tuple[str, ...],
    command: str,
    build: str | None,
    control: tuple[str, ...],
    since: str | None,
    shard: str | None,
    jobs: int,
    budget: float | None,
    timeout: float | None,
    record: bool,
    output: Path | None,
    form: str,
    **mutations: Any,
) -> None:
    """Mutate the code in a scratch copy, and expect COMMAND to fail.

    A SITE is FILE:LINE, FILE::SYMBOL, or the name of a function as reports print it.
    With no mutation given, run the gates of .agents/gates: all of them, or those named.
    """
    here, machine = Path.cwd().resolve(), describe_machine()
    gates: list[Gate] = []
    unmet: list[UnmetGate] = []
    plan = DiffPlan()
    if any(mutations.values()):
        root = checkout_of(here)
        changes = _changes(root, **mutations)
        if not command or since or len(rows) > 1:
            raise UsageError(
                "a mutation needs a test command after --, and does not go with --since or with gates"
            )
        if rows and not re.fullmatch(r"\w[\w.-]*", rows[0]):
            raise UsageError(f"{rows[0]!r} cannot name a gate; the test command goes after --")
        tree = WorkingTree(root)
        scenarios = [
            make_scenario(tree, (*rows, _AD_HOC_GATE)[0], change, command, build, control)
            for change in changes
        ]
    else:
        if control or (not since and (command or build)):
            raise UsageError("say what to mutate, with --call, --guard, --revert, --replace or --patch")
        root = here = _project_of(here)
        if since:  # From a folder inside a project, the rest of the change must not be missed.
            root = here = enclosing_project(root) or root
        gates = _select_gates(load_gates(root), rows)
        unmet = unmet_gates(root, gates, machine, lambda: _owed_rows(root))
        runnable = [gate for gate in gates if all(each.gate is not gate for each in unmet)]
        tree = WorkingTree(root)
        scenarios = [scenario for gate in runnable for scenario in gate_scenarios(tree, gate)]
        plan = _plan_since(root, since, command, build) if since else plan
    scenarios = _shard(scenarios, shard, whole_gates=record) if shard else scenarios
    plan = plan.share(*_parse_shard(shard)) if shard else plan
    config = load_config(root)

    mutation_run = MutationRun(
        root, here.relative_to(root).as_posix(), config.scratch_links, machine, jobs, timeout
    )
    is_live = form == "text" and output is None

    def show(finished: FinishedScenario) -> None:
        if is_live or sys.stderr.isatty() or finished.output:
            click.echo(render_scenario(finished), err=not is_live)

    ran = mutation_run.run(scenarios, show)
    if record:
        _record(root, ran, gates)
    derived = plan.run(mutation_run, budget or config.mutation_seconds, show)
    ran += derived.finished
    skipped = [finished for each in unmet for finished in each.results()]
    results = ran + skipped
    for note in notes_on_derived(plan, derived) if since else ():
        click.echo(f"audit: {printable(note)}", err=True)
    for cause in plan.could_not_check:
        click.echo(f"audit: could not check: {printable(cause)}", err=True)
    trusted = sum(len(each.gate.mutations) for each in unmet if each.is_trusted)
    if form == "text":
        rest = "".join(f"{render_scenario(each)}\n" for each in (skipped if is_live else results))
        emit(rest + render_totals(results, trusted) if results else "", output)
    elif form == "json":
        emit(render_json({"results": [each.result for each in results]}), output)
    else:
        emit(render_findings(form, outcome_findings(ran, unmet), [], root), output)

    if any(each.result.outcome in FINDINGS for each in ran) or any(not each.is_excused for each in unmet):
        raise SystemExit(1)
    if not ran and not since:
        raise CannotCheck(f"no mutation ran: {_why_nothing_ran(gates, unmet, shard)}")
    if plan.could_not_check or any(each.result.outcome not in CAUGHT for each in ran):
        raise SystemExit(3)


def _changes(
    root: Path,
    call: Sequence[str],
    callee: str | None,
    guard: Sequence[str],
    revert: Sequence[str],
    replace: Sequence[tuple[str, str, str]],
    patch: Sequence[str],
) -> list[Change]:
    def site(option: str, text: str) -> Site:
        file, symbol = split_file(text)
        if not file and (found := re.fullmatch(r"(.+):0*([1-9]\d{0,8})", text)):
            return Site(inside(root, os.path.abspath(found[1])), int(found[2]))
        return Site(inside(root, os.path.abspath(file or _file_defining(option, symbol))), symbol=symbol)

    def reverted(text: str) -> Revert:
        # Both a file and a revision may hold an @, so the file that exists decides.
        splits = [(text[: at.start()], text[at.end() :]) for at in re.finditer("(?<=.)@(?=.)", text)]
        if not splits:
            raise UsageError(f"--revert takes FILE@REV, not {text!r}")
        file, revision = next((split for split in splits if os.path.isfile(split[0])), splits[0])
        return Revert(inside(root, os.path.abspath(file)), revision)

    if callee and not call:
        raise UsageError("--callee goes with --call")
    return [
        *(DeleteCall(site("--call", each), callee) for each in call),
        *(DisableGuard(site("--guard", each)) for each in guard),
        *map(reverted, revert),
        *(Replace(site("--replace", where), old, new) for where, old, new in replace),
        *(Patch(os.path.abspath(each)) for each in patch),
    ]


def _file_defining(option: str, name: str) -> str:
    """The file of a function that is named as `audit why` takes it, with no file."""
    try:
        _, facts = run(lambda progress: Request(Path()).facts(progress, assume_library=False))
        paths = sorted({node.path for node in find_nodes(code_nodes(facts), name)})
    except CannotCheck:
        paths = []
    if not paths:
        raise UsageError(f"{option} takes FILE:LINE, FILE::SYMBOL or the name of a function, not {name!r}")
    if len(paths) > 1:
        raise UsageError(f"{name!r} is ambiguous: {', '.join(f'{path}::{name}' for path in paths[:8])}")
    return paths[0]


def _project_of(here: Path) -> Path:
    """The nearest folder, at or above this one, that has gate files."""
    top = checkout_of(here)
    folders = [folder for folder in (here, *here.parents) if folder.is_relative_to(top)]
    return next((folder for folder in folders if (folder / GATES_FOLDER).is_dir()), here)


def _select_gates(gates: list[Gate], rows: Sequence[str]) -> list[Gate]:
    by_row = {gate.row.lower(): gate for gate in gates}
    for row in rows:
        if row.lower() not in by_row:
            known = ", ".join(gate.row for gate in gates) or "none"
            raise UsageError(f"no gate {row!r} in {GATES_FOLDER}; the gates are: {known}")
    return [gate for gate in gates if not rows or gate.row.lower() in map(str.lower, rows)]


def _owed_rows(root: Path) -> list[OwedRow]:
    return load_owed(Library(open_project(root, load_config(root)))).open_rows


def _plan_since(root: Path, since: str, command: str, build: str | None) -> DiffPlan:
    with open_context(Request(root), since) as context:
        suite = Suite(command, build)
        return with_progress(context, lambda: plan_change(context, suite, skips_dead_code=False))


def _parse_shard(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise UsageError(f"--shard takes K/N with K from 1 to N, not {shard!r}")
    return int(found[1]) - 1, int(found[2])


def _shard(scenarios: list[Scenario], shard: str, whole_gates: bool) -> list[Scenario]:
    """The scenarios of shard K of N. With `whole_gates` no gate is split, as its evidence is one file."""
    own, shards = _parse_shard(shard)
    rows = list(dict.fromkeys(scenario.gate for scenario in scenarios))
    turns = [
        rows.index(scenario.gate) if whole_gates else number for number, scenario in enumerate(scenarios)
    ]
    return [scenario for scenario, turn in zip(scenarios, turns, strict=True) if turn % shards == own]


def _record(root: Path, results: list[FinishedScenario], gates: list[Gate]) -> None:
    by_row = defaultdict(list)
    for finished in results:
        by_row[finished.result.gate].append(finished)
    for row, own in by_row.items():
        path = evidence.record(root, row, own, next((gate for gate in gates if gate.row == row), None))
        click.echo(f"audit: wrote {printable(path)}", err=True)


def _why_nothing_ran(gates: list[Gate], unmet: Sequence[object], shard: str | None) -> str:
    if shard:
        return f"shard {shard} is empty"
    if gates and unmet:
        return "this machine lacks what the gates need"
    return f"{GATES_FOLDER} declares no gate. Name a mutation instead, such as --call FILE:LINE -- COMMAND"
