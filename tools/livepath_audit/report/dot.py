"""The call graph for Graphviz."""

from livepath_audit.analysis.graph import GraphEdge


def render_dot(edges: list[GraphEdge]) -> str:
    exact = {(edge.caller, edge.callee) for edge in edges if edge.certainty == "exact"}
    lines = ["digraph calls {", "  rankdir=LR;", "  node [shape=box];"]
    for pair in sorted({(edge.caller, edge.callee) for edge in edges}):
        lines.append(
            f"  {_quoted(pair[0])} -> {_quoted(pair[1])}{'' if pair in exact else ' [style=dashed]'};"
        )
    return "\n".join([*lines, "}\n"])


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
