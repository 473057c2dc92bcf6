"""Joining a trace to the graph."""

from collections import defaultdict

from livepath_audit.analysis.facts import Edge, Node, Root, Stage
from livepath_audit.analysis.model import BlindSpot
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.solver import Solution
from livepath_audit.errors import CannotCheck
from livepath_audit.project.roles import Role
from livepath_audit.trace.run import Function, Trace


def apply_trace(analysis: Analysis, trace: Trace) -> list[BlindSpot]:
    """Upgrade what ran from a root, and return the part of it that the graph had missed."""
    nodes = locate(analysis, trace.functions)
    if not any(nodes):
        raise CannotCheck("--observed: the trace holds no function of this tree")
    callers = _from_roots(analysis, trace, nodes)
    missed = [node for node in callers if analysis.stage(node) > Stage.OPT_IN]
    analysis.observed = set(callers)
    if missed:
        facts = analysis.facts
        for node in missed:
            if caller := callers[node]:
                facts.edges.append(Edge(caller, node, caller.line))
            else:
                facts.roots.append(Root(node, "observed"))
        analysis.replace_solution(Solution(facts))
    spots = (BlindSpot(node.name, node.path, node.line) for node in missed if node.kind == "function")
    return sorted(spots, key=lambda spot: (spot.path, spot.line))


def locate(analysis: Analysis, functions: list[Function]) -> list[Node | None]:
    """The node of each traced function. The program may have run from an installed copy of the tree."""
    defined: dict[tuple[str, str], list[Node]] = defaultdict(list)
    importable: dict[str, str] = {}
    for node in analysis.facts.nodes:
        if node.language == "python" and not node.copy_of:
            if node.kind == "function":
                defined[node.path, node.name.rpartition(".")[2]].append(node)
            elif node.kind == "module":
                defined[node.path, "<module>"].append(node)
                depth = node.name.count(".") + 1 + node.path.endswith("__init__.py")
                importable["/".join(node.path.split("/")[-depth:])] = node.path
    files, folder = set(analysis.project.files), analysis.project.root.resolve().as_posix()

    def in_tree(path: str) -> str:
        if "-packages/" in path and (installed := importable.get(path.rpartition("-packages/")[2])):
            return installed
        parts = path.split("/")
        for cut in range(len(parts)):
            head, tail = "/".join(parts[:cut]), "/".join(parts[cut:])
            if tail in files and (folder.endswith(head) or "-packages" not in head):
                return tail
        # The trace may have been taken in a folder of the tree.
        below = [file for file in files if file.endswith("/" + path)] if parts[0] else []
        return below[0] if len(below) == 1 else ""

    paths = {path: in_tree(path) for path in {function.path for function in functions}}
    found: list[Node | None] = []
    for path, line, name in functions:
        candidates = defined.get((paths[path], name), [])
        # A traced line is that of the first decorator. A file edited since may have moved it either way.
        found.append(min(candidates, key=lambda n: (n.line < line, abs(n.line - line)), default=None))
    return found


def _from_roots(analysis: Analysis, trace: Trace, nodes: list[Node | None]) -> dict[Node, Node | None]:
    """What ran on behalf of a production root, each with a function that called it."""
    roots = {root.node for root in analysis.facts.roots if root.role is Role.PRODUCTION}
    role = analysis.project.role
    for_tests = [node is not None and role(node.path) is not Role.PRODUCTION for node in nodes]
    starts = [number for number, node in enumerate(nodes) if node in roots and not for_tests[number]]
    callees: dict[int, list[int]] = defaultdict(list)
    for caller, callee in trace.calls:
        callees[caller].append(callee)
    if any(for_tests):
        starts = [number for number in starts if trace.functions[number].name != "<module>"]
    elif starts:
        starts += callees[-1]  # With no test in sight, threads and children work for the root too.
    found: dict[Node, Node | None] = {}
    pending: list[tuple[int, Node | None]] = [(number, None) for number in starts]
    seen = set(starts)
    for number, above in pending:
        if node := nodes[number]:
            found.setdefault(node, above)
        fresh = [callee for callee in callees[number] if callee not in seen and not for_tests[callee]]
        seen.update(fresh)
        pending += ((callee, node or above) for callee in fresh)
    return found
