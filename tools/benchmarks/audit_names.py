"""Try every name that the audit prints for a repository, and mutate every guard that it lists.

python -m benchmarks.audit_names REPOSITORY     # from tools/

Mutants are made but not built. The exit status is 1 if anything fails.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

import click

from livepath_audit.analysis.facts import Guard, Node, owner
from livepath_audit.analysis.graph import call_graph
from livepath_audit.analysis.why import code_nodes, named_nodes
from livepath_audit.check.part import Context
from livepath_audit.cli.common import Request, run
from livepath_audit.cli.context import open_context
from livepath_audit.errors import AuditError, SourceError
from livepath_audit.mutation.edits import mutants_of
from livepath_audit.mutation.edits.files import WorkingTree
from livepath_audit.mutation.edits.sites import find_definitions
from livepath_audit.mutation.model import DisableGuard, Site
from livepath_audit.records.anchors import Anchor, anchors_in
from livepath_audit.records.markdown import Text
from livepath_audit.syntax.model import ParsedFile, TextFile

# The row of the table, what is tried, and a function that says whether it worked.
Attempt: TypeAlias = tuple[str, str, Callable[[], bool]]


class Attempts:
    def __init__(self, context: Context) -> None:
        self._context, self._analysis = context, context.analysis
        self._tree = WorkingTree(context.project.root.resolve())
        self.nodes = code_nodes(self._analysis.facts)
        self._listed = set(self._analysis.symbols)
        self._files_with = defaultdict(set)
        for node in self._listed:
            self._files_with[node.name].add(node.path)

    def of_name(self, node: Node) -> Iterator[Attempt]:
        site = f"{node.path}::{node.name}"
        yield "why NAME", node.name, partial(self._why, node, node.name)
        yield "why FILE::NAME", site, partial(self._why, node, site)
        yield "mutate FILE::NAME", site, partial(self._mutate, node)
        if node.kind != "module":  # An anchor cites a module by its file.
            yield "anchor FILE::NAME", site, partial(self._anchor, site)
        if node in self._listed:
            yield "Owed FILE::NAME", site, partial(self._owed, node, _anchor_in(site))
            if len(self._files_with[node.name]) == 1:
                name = self._context.library.name_in(node.name)
                yield "Owed NAME", node.name, partial(self._owed, node, name)

    def of_guard(self, guard: Guard) -> Iterator[Attempt]:
        node = owner(guard.place)
        by_line, by_name = Site(node.path, guard.line), Site(node.path, symbol=node.name)
        yield "guard by line", str(by_line), partial(self._disables, guard, DisableGuard(by_line))
        # The printed text may be a description, such as "a decorating context manager".
        changes = DisableGuard(by_name, guard.text), DisableGuard(by_name)
        yield "guard by name", f"{by_name} {guard.text!r}", partial(self._any_disables, guard, changes)

    def _why(self, node: Node, name: str) -> bool:
        return node in named_nodes(self._analysis, self.nodes, name)

    def _mutate(self, node: Node) -> bool:
        file = self._tree.open(node.path)
        assert isinstance(file, ParsedFile)
        found = find_definitions(file, Site(node.path, symbol=node.name), self._tree)
        return node.kind == "module" or any(each.span.holds_line(node.line) for each in found)

    def _anchor(self, site: str) -> bool:
        anchor = _anchor_in(site)
        return anchor is not None and self._context.library.resolver.resolve(anchor).state == "resolved"

    def _owed(self, node: Node, subject: Anchor | str | None) -> bool:
        return bool(subject and node in self._context.naming.code(subject, names_classes=True).functions)

    def _any_disables(self, guard: Guard, changes: tuple[DisableGuard, DisableGuard]) -> bool:
        with suppress(AuditError):
            if self._disables(guard, changes[0]):
                return True
        return self._disables(guard, changes[1])

    def _disables(self, guard: Guard, change: DisableGuard) -> bool:
        """Whether the mutant changes the guard's own lines."""
        before = self._tree.open(change.site.path)
        after = TextFile(before.path, mutants_of(self._tree, change)[0].edits[0].after or b"")
        assert isinstance(before, ParsedFile)
        ends = (each.span.end_line for each in before.guards if each.span.line == guard.line)
        own = "\n".join(before.lines[guard.line - 1 : max([guard.end_line, *ends])])
        return after.text.count(own) < before.text.count(own)


def _anchor_in(site: str) -> Anchor | None:
    return next(iter(anchors_in(Text(f"`{site}`", 1), "spec.md")), None)


def try_all(context: Context, limit: int) -> tuple[Counter[str], list[tuple[str, str]]]:
    """How many attempts each row had, and the row and the description of each failure."""
    attempts, choose = Attempts(context), random.Random(0).sample
    nodes, guards = attempts.nodes, [guard for guard, _ in context.analysis.guards]
    chosen = [each for node in choose(nodes, min(limit, len(nodes))) for each in attempts.of_name(node)]
    chosen += [each for one in choose(guards, min(limit, len(guards))) for each in attempts.of_guard(one)]
    edges = call_graph(context.analysis.facts, imports=True)
    printed = {name for edge in edges for name in (edge.caller, edge.callee)}
    failures = [("why NAME", f"{name}: only graph knows it") for name in printed - {n.name for n in nodes}]
    for row, subject, works in chosen:
        try:
            if not works():
                failures.append((row, f"{subject}: it does not lead to that code"))
        except (AuditError, SourceError) as error:
            failures.append((row, f"{subject}: {error}"))
    return Counter(row for row, _, _ in chosen), sorted(failures)


@click.command()
@click.argument("repository", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--limit", default=5000, show_default=True, help="Sample this many names, and this many guards."
)
def main(repository: Path, limit: int) -> None:
    """Print the failures, and then a Markdown table."""
    with open_context(Request(repository)) as context:
        tried, failures = run(lambda _: try_all(context, limit))
    for row, description in failures:
        click.echo(f"{row}: {description[:300]}")
    failed = Counter(row for row, _ in failures)
    click.echo("\n| Check | Tried | Failed |\n|---|--:|--:|")
    for row in tried:
        click.echo(f"| {row} | {tried[row]:,} | {failed[row]:,} |")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
