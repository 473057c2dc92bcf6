"""`unreached-code`: dead code in clusters, with one finding at the head of each.

A head is dead code that no other dead code calls; functions that call each other count as one. Its cluster
is all that it leads to and that no earlier head has taken. The heads of one dead class, or of one dead
file, share a finding.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from livepath_audit.analysis.dead_code import DeadCode, Unit
from livepath_audit.analysis.facts import Node, Stage, owner
from livepath_audit.analysis.model import VERDICTS, Finding, Hop
from livepath_audit.project.roles import Role

RULE = "unreached-code"
# By path and name, the call through which production reached each function at the base of `--since`.
LastCalls = Mapping[tuple[str, str], Hop]


def cluster_findings(dead: DeadCode, units: list[Unit], last_calls: LastCalls) -> Iterator[Finding]:
    groups: dict[Hashable, list[list[Unit]]] = defaultdict(list)
    whole_files = {each.path for each in units}
    whole_files -= {each.path for each in set(dead.units).difference(units)}
    whole_files = set(filter(dead.is_dead_file, whole_files))
    for cluster in _clusters(dead, units) if units else ():
        head = cluster[0]
        outline = dead.dead_class_at(head.path, head.line)
        groups[head.path, None if head.path in whole_files else outline or head].append(cluster)
    for clusters in groups.values():
        yield _finding(dead, clusters, last_calls)


def _clusters(dead: DeadCode, units: list[Unit]) -> Iterator[list[Unit]]:
    """Each cluster, with its head first."""
    import networkx as nx

    by_node = {unit.node: unit for unit in units if unit.node}
    left_out = {unit.node for unit in dead.units} - by_node.keys()
    graph = dead.graph.copy()
    graph.remove_nodes_from([node for node in graph if node in left_out or node.kind == "module"])
    graph.add_nodes_from(by_node)
    components = nx.condensation(graph)
    own = {
        number: sorted((by_node[node] for node in members if node in by_node), key=_place)
        for number, members in components.nodes(data="members")
    }
    # Types, junctions and lambdas lead nothing: they only pass a cluster on.
    order = nx.lexicographical_topological_sort(components, lambda n: list(map(_place, own[n][:1])))
    cluster_of: dict[int, list[Unit]] = {}
    for number in order:
        callers = (cluster_of[each] for each in components.predecessors(number) if each in cluster_of)
        if cluster := min(callers, key=lambda each: _place(each[0]), default=None):
            cluster_of[number] = cluster
            cluster += own[number]
        elif own[number]:
            cluster_of[number] = own[number]
    yield from {id(each): each for each in cluster_of.values()}.values()
    yield from ([unit] for unit in units if unit.node is None)


def _place(unit: Unit) -> tuple[str, int, str]:
    return unit.path, unit.line, unit.name


def _finding(dead: DeadCode, clusters: list[list[Unit]], last_calls: LastCalls) -> Finding:
    heads = sorted((cluster[0] for cluster in clusters), key=_place)
    members = heads + sorted((each for cluster in clusters for each in cluster[1:]), key=_place)
    lines = {(each.path, line) for each in members for line in range(each.line, each.end_line + 1)}
    path, module = heads[0].path, dead.modules.get(heads[0].path)
    outlines = {dead.dead_class_at(path, each.line) for each in heads}
    symbol, line, subject = heads[0].name, heads[0].line, heads[0].name
    if len(outlines) == 1 and (outline := outlines.pop()) and module:
        symbol, line = f"{module.name}.{outline.name}", outline.line
        subject = f"the class {symbol}"
        lines.update((path, each) for each in range(line, outline.end_line + 1))
    elif len(heads) > 1 or heads[0].kind == "file":
        symbol, line, subject = module.name if module else path, 1, f"the file {path}"
    stage = min((dead.analysis.stage(each.node) for each in heads if each.node), default=Stage.UNREACHED)
    functions = sum(each.kind == "function" for each in members)
    size = f"{functions} functions, " * (functions > 1) + f"{len(lines)} line{'s' * (len(lines) > 1)}"
    repair = "Call it from production, or delete it"
    if path in dead.surveys and dead.surveys[path].is_script and path not in dead.loaded:
        repair += f'; if it is run as a script, add "{path}" to the `entry` setting'
    message = f"{subject} is {VERDICTS[stage]} ({size}): {_cause(dead, heads, last_calls)}. {repair}."
    return Finding(RULE, path, line, message, symbol, False, [each.name for each in members], len(lines))


def _cause(dead: DeadCode, heads: list[Unit], last_calls: LastCalls) -> str:
    calls = [call for head in heads if head.node for call in _callers(dead, head.node)]
    live = next(((caller, line) for caller, line in calls if dead.is_live(caller)), None)
    earlier = next(filter(None, (last_calls.get((each.path, each.name)) for each in heads)), None)
    if earlier and any(earlier.symbol == each.name for each in heads):
        return "it was a root until this change"
    if obstacle := _obstacle(dead, heads):
        return obstacle
    if earlier and not (live and live[0].name == earlier.symbol):
        place = f"{earlier.path}:{earlier.line} at the base"
        return f"this change removed its last call, from {earlier.symbol} ({place})"
    if live:
        return f"production cannot take the call in {live[0].name} ({live[0].path}:{live[1]})"
    names = {each.name for each in heads}
    for caller, line in calls:
        role = dead.project.role(caller.path)
        if role is not Role.PRODUCTION:
            return f"only {role.value} code calls it, as at {caller.path}:{line}"
        if caller.name not in names and caller.path != heads[0].path:
            return f"production does not reach its caller, {caller.name} ({caller.path}:{line})"
    is_unloaded = heads[0].path in dead.modules and heads[0].path not in dead.loaded
    return "production never imports its file" if is_unloaded else "nothing in production uses it"


def _obstacle(dead: DeadCode, heads: list[Unit]) -> str:
    """Why a call or a registration that production makes does not run its target."""
    edges = (edge for head in heads if head.node for edge in dead.edges_into.get(head.node, ()))
    for edge in (each for each in edges if dead.is_live(owner(each.source))):
        for need in map(owner, edge.needs):
            if need.obstacle and not dead.is_live(need):
                return f"{need.obstacle} ({owner(edge.source).path}:{edge.line})"
    return ""


def _callers(dead: DeadCode, node: Node) -> list[tuple[Node, int]]:
    """Where it is surely called. A call that only a test's object leads to is left out."""
    calls = []
    for edge in dead.edges_into.get(node, ()):
        caller = owner(edge.source)
        is_supplied = edge.stage > Stage.OPT_IN and dead.is_live(caller)
        if caller.kind not in ("type", "junction") and not (edge.doubt or is_supplied):
            calls.append((caller, edge.line))
    return sorted(calls, key=lambda call: (call[0].path, call[1]))
