"""Why one function or line has its verdict."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from livepath_audit.analysis.facts import Branch, Edge, Facts, Node, Place, Stage, owner
from livepath_audit.analysis.model import VERDICTS, Certainty, Hop, Verdict
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.solver import Label
from livepath_audit.analysis.wiring import Location, dead_without, nearest_live_caller
from livepath_audit.errors import UsageError
from livepath_audit.syntax.names import FileNames, NameIndex, ends_with, name_parts, split_file
from livepath_audit.syntax.registry import parse_file
from livepath_audit.syntax.tree import MODULE


@dataclass(slots=True)
class Caller:
    symbol: str
    path: str
    line: int
    verdict: Verdict
    # Why this call does not make its callee production code.
    reason: str
    callee: str


@dataclass(slots=True)
class Explanation:
    symbol: str
    path: str
    line: int
    verdict: Verdict
    certainty: Certainty
    requires: list[str]
    chain: list[Hop]
    callers: list[Caller]
    # For a live function, what production would no longer reach without it.
    would_be_dead: list[Location]
    # For dead code, the live code that is the likeliest caller.
    wire_in: Location | None


def explain(analysis: Analysis, target: str) -> list[Explanation]:
    """One explanation for each definition that the target names: overloads share a name."""
    position = re.fullmatch(r"(.+):(\d{1,9})", target)
    if position:
        return [_at_line(analysis, _relative(analysis, position[1]), int(position[2]))]
    nodes = named_nodes(analysis, code_nodes(analysis.facts), target)
    return [_explained(analysis, node, node.line, analysis.label(node)) for node in nodes]


def _relative(analysis: Analysis, name: str) -> str:
    root, files = analysis.project.root.resolve(), set(analysis.project.files)
    name = name.replace("\\", "/")
    for candidate in ((root / name).resolve(), Path(name).resolve()):
        if candidate.is_relative_to(root) and (path := candidate.relative_to(root).as_posix()) in files:
            # A file that was read in part is listed as skipped too.
            cause = dict(analysis.project.skipped).get(path)
            if cause and not any(node.path == path for node in analysis.facts.nodes):
                raise UsageError(f"{path} was skipped: {cause}")
            return path
    raise UsageError(f"{name} is not among the audited files")


def code_nodes(facts: Facts) -> list[Node]:
    """The functions, lambdas and module bodies that reports name. Some tests are only the ends of edges."""
    ends = (node for edge in facts.edges for node in (owner(edge.source), edge.target))
    nodes = dict.fromkeys([*facts.nodes, *(root.node for root in facts.roots), *ends])
    found = [node for node in nodes if node.kind not in ("type", "junction") and not node.copy_of]
    # A chain can also start at a public method that is declared without a body.
    names = {node.name for node in found}
    starts = (root.node for root in facts.roots if root.node.kind == "junction")
    return found + [node for node in dict.fromkeys(starts) if node.name not in names]


def find_nodes(nodes: Iterable[Node], name: str) -> list[Node]:
    """The nodes that a name means. Overloads share a name, and any other ambiguity is a UsageError."""
    nodes = list(nodes)
    # The name as a report prints it is never ambiguous.
    found = [node for node in nodes if node.name == name] or NameIndex(nodes, _name_of).find(name)
    found = [node for node in found if node.kind == "function"] or found
    names = sorted({node.name for node in found})
    if len(names) > 1:
        more = f", and {len(names) - 8} more" if len(names) > 8 else ""
        raise UsageError(f"{name!r} is ambiguous: {', '.join(names[:8])}{more}")
    return found


def _name_of(node: Node) -> str:
    return node.name


def named_nodes(analysis: Analysis, nodes: list[Node], target: str) -> list[Node]:
    """Those of the nodes that `NAME` or `FILE::NAME` means. Raises UsageError if there is none."""
    file, name = split_file(target)
    if file:
        path = _relative(analysis, file)
        nodes = [node for node in nodes if node.path == path]
        if len({node.name for node in NameIndex(nodes, _name_of).find(name)}) > 1:
            nodes = _defined_as(analysis, path, name, nodes) or nodes
    modules = [node for node in nodes if node.kind == "module" and name == MODULE and file]
    if found := modules or find_nodes(nodes, name):
        return found
    # A class has no verdict of its own, so one of its methods is suggested.
    members = (node for node in nodes if ends_with(name_parts(node.name)[:-1], name_parts(name)))
    close = next(members, None) or NameIndex(nodes, _name_of).closest(name)
    raise UsageError(f"no function is named {name!r}" + (f"; did you mean {close.name}?" if close else ""))


def _defined_as(analysis: Analysis, path: str, name: str, nodes: list[Node]) -> list[Node]:
    """Within a file, `run` is the top-level function and not `Pool.run`, as in anchors and `mutate`."""
    file = parse_file(path, analysis.project.read_bytes(path), analysis.project)
    definitions = FileNames(file, analysis.project).find(name) if file else []
    # Of the nodes in a definition, the first is the function itself.
    inside = ([node for node in nodes if each.span.holds_line(node.line)] for each in definitions)
    return [min(each, key=lambda node: node.line) for each in inside if each]


def _at_line(analysis: Analysis, path: str, line: int) -> Explanation:
    guards = [(g, label) for g, label in analysis.guards if g.line <= line <= g.end_line]
    for guard, label in reversed(guards):
        if owner(guard.place).path == path and (guard.line == line or guard.kind == "refusal"):
            return _explained(analysis, guard.place, guard.line, label)
    around = [
        node
        for node in code_nodes(analysis.facts)
        if node.path == path and node.line <= line <= node.end_line and node.kind in ("function", "module")
    ]
    if not around:
        raise UsageError(f"{path}:{line} is in no function")
    node = max(around, key=lambda each: (each.line, each.kind == "function"))
    # A call on that line knows which branch it is in.
    places = [e.source for e in analysis.facts.edges if e.line == line and owner(e.source) is node]
    place = min(places, key=analysis.stage) if places and line != node.line else node
    return _explained(analysis, place, line, analysis.label(place))


def _explained(analysis: Analysis, place: Place, line: int, label: Label | None) -> Explanation:
    node = owner(place)
    callers = []
    if label is None or label.stage > Stage.OPT_IN:
        if analysis.stage(node) <= Stage.OPT_IN:
            reason = _shut_branch(analysis, place) or "only tests supply the guard's object"
            callers = [Caller(node.name, node.path, line, VERDICTS[analysis.stage(node)], reason, node.name)]
        else:
            callers = _callers(analysis, node.copy_of or node)
    verdict = analysis.judge(place, label)
    is_live = label is not None and label.stage <= Stage.OPT_IN
    lost = dead_without(analysis, node) if is_live and place is node and line == node.line else []
    chain, wire_in = analysis.chain(node, line, label), None if is_live else _wire_in(analysis, node, callers)
    return Explanation(node.name, node.path, line, *verdict, chain, callers, lost, wire_in)


def _wire_in(analysis: Analysis, node: Node, callers: list[Caller]) -> Location | None:
    """A call that live code already has is nearer than any new one."""
    for each in (each for each in callers if each.verdict in VERDICTS[:2]):
        return Location(each.symbol, each.path, each.line, f"the call is there, but {each.reason}")
    return nearest_live_caller(analysis, node.copy_of or node)


def _callers(analysis: Analysis, start: Node) -> list[Caller]:
    """Who calls a dead function, and who calls those that are dead in their turn."""
    into: dict[Node, list[Edge]] = defaultdict(list)
    for edge in analysis.facts.edges:
        into[edge.target.copy_of or edge.target].append(edge)
    found: dict[tuple[str, int, str], Caller] = {}
    dead, seen = [start], {start}
    for callee in dead:
        edges = (edge for edge in into[callee] if not _is_idle_guess(analysis, edge))
        routes = [[edge] for edge in edges]
        passed = set()
        for route in routes:
            caller = owner(route[0].source)
            if caller.kind in ("type", "junction"):
                routes += [] if caller in passed else [[edge, *route] for edge in into[caller]]
                passed.add(caller)
                continue
            caller = caller.copy_of or caller
            stage, line = analysis.stage(caller), route[0].line
            entry = Caller(
                caller.name, caller.path, line, VERDICTS[stage], _reason(analysis, route), callee.name
            )
            found.setdefault((caller.path, line, callee.name), entry)
            if stage is Stage.UNREACHED and caller not in seen and len(seen) < 20:
                seen.add(caller)
                dead.append(caller)
    return list(found.values())


def _is_idle_guess(analysis: Analysis, edge: Edge) -> bool:
    """Whether live code is matched by name to what only dead code builds. That explains nothing."""
    is_live = analysis.stage(owner(edge.source)) is not Stage.UNREACHED
    return is_live and bool(edge.doubt) and edge.stage is Stage.UNREACHED


def _reason(analysis: Analysis, route: list[Edge]) -> str:
    caller = owner(route[0].source)
    stage = analysis.stage(caller.copy_of or caller)
    if stage is Stage.UNREACHED:
        return "it is itself unreached"
    if stage is Stage.TEST_ONLY:
        role = analysis.project.role(caller.path).value
        return "it is itself test-only" if role == "production" else f"it is {role} code"
    if reason := _shut_branch(analysis, route[0].source):
        return reason
    for need in (need for edge in route for need in edge.needs):
        if analysis.stage(need) > Stage.OPT_IN:
            if isinstance(need, Node) and need.kind == "type":
                return f"production never builds {need.name}"
            return f"it gets the callee from a part of {owner(need).name} that production does not reach"
    return "production never hands it this callee"


def _shut_branch(analysis: Analysis, place: Place) -> str:
    line = 0
    while isinstance(place, Branch) and analysis.stage(place) > Stage.OPT_IN:
        line, place = place.line, place.parent
    return f"production cannot select the branch at line {line}" if line else ""
