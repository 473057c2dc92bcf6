"""The call graph between functions and module bodies, with types and junctions passed through."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.analysis.facts import Edge, Facts, Node, owner
from livepath_audit.analysis.model import Certainty

_UNSEEN = ("type", "junction")


@dataclass(slots=True)
class GraphEdge:
    caller: str
    callee: str
    path: str
    line: int
    certainty: Certainty


def call_graph(facts: Facts, imports: bool) -> list[GraphEdge]:
    called = {edge.target for edge in facts.edges if owner(edge.source).kind not in _UNSEEN}
    onward: dict[Node, list[Edge]] = defaultdict(list)
    for edge in facts.edges:
        source = owner(edge.source)
        # That whoever builds an object may cause a call adds nothing where the calls themselves are known.
        if source.kind == "junction" or (
            source.kind == "type" and not (edge.doubt and edge.target in called)
        ):
            onward[source].append(edge)
    doubtful: dict[tuple[str, int, str, str], bool] = {}
    for edge in facts.edges:
        if (caller := owner(edge.source)).kind not in _UNSEEN:
            for callee, doubt in _ends(edge, onward):
                if imports or callee.kind != "module":
                    key = (caller.path, edge.line, caller.name, callee.name)
                    doubtful[key] = doubt and doubtful.get(key, True)
    return [
        GraphEdge(caller, callee, path, line, "possible" if doubt else "exact")
        for (path, line, caller, callee), doubt in sorted(doubtful.items())
    ]


def _ends(first: Edge, onward: dict[Node, list[Edge]]) -> Iterator[tuple[Node, bool]]:
    pending, seen = [(first.target, bool(first.doubt))], set()
    while pending:
        node, doubt = end = pending.pop()
        if node.kind not in _UNSEEN:
            yield end
        elif end not in seen:
            seen.add(end)
            pending += ((edge.target, doubt or bool(edge.doubt)) for edge in onward.get(node, ()))
