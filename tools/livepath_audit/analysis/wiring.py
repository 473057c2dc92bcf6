"""What depends on a live function, and where a dead one could be called from."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from livepath_audit.analysis.facts import Node, Stage, owner
from livepath_audit.analysis.result import Analysis
from livepath_audit.syntax.names import name_parts


@dataclass(slots=True)
class Location:
    symbol: str
    path: str
    line: int
    reason: str = ""


def dead_without(analysis: Analysis, node: Node) -> list[Location]:
    """The functions that production reaches only by way of this one."""
    lost = analysis.solution.lost_without(node.copy_of or node)
    functions = sorted((each for each in lost if each.kind == "function"), key=lambda n: (n.path, n.line))
    return [Location(each.name, each.path, each.line) for each in functions]


def nearest_live_caller(analysis: Analysis, node: Node) -> Location | None:
    """A guess: the live function that has the most to do with a dead one's neighbours, callees and name."""
    callees: dict[Node, dict[Node, int]] = defaultdict(dict)
    for edge in (each for each in analysis.facts.edges if not each.doubt):
        caller = owner(edge.source)
        callees[caller.copy_of or caller].setdefault(edge.target.copy_of or edge.target, edge.line)
    scope, words = name_parts(node.name)[:-1], _words(node)
    with_its_tests = {
        callee
        for caller, own in callees.items()
        if node in own and analysis.stage(caller) is Stage.TEST_ONLY
        for callee in own
    }
    importers = {
        c.path for c, own in callees.items() for e in own if e.kind == "module" and e.path == node.path
    }
    roots = {root.node for root in analysis.facts.roots}
    candidates = [each for each in analysis.symbols if analysis.stage(each) <= Stage.OPT_IN]
    best: tuple[tuple[int, int], Location] | None = None
    for each in (each for each in candidates if each.language == node.language):
        clues, line = Counter[str](), each.line
        called = [callee for callee in callees[each] if callee.kind == "function" and callee is not each]
        neighbours = [callee for callee in called if callee.path == node.path]
        for neighbour in sorted(neighbours, key=lambda n: -len(words & _words(n)))[:1]:
            is_sibling = name_parts(neighbour.name)[:-1] == scope
            weight = 4 + is_sibling + 2 * len(words & _words(neighbour))
            clues[f"it calls {neighbour.name}, which is defined beside it"] = weight
            line = callees[each][neighbour]
        for shared in [callee for callee in called if callee in callees[node]][:1]:
            clues[f"both call {shared.name}"] = 2
        clues["its tests call this too"] = 4 * (each in with_its_tests)
        clues["it is in the same file"] = 3 * (each.path == node.path)
        clues["its file already imports this one"] = 2 * (each.path in importers)
        clues["their names are alike"] = 2 * len(words & _words(each))
        clues["it is the nearest entry point"] = int(each in roots)
        score = clues.total(), len(posixpath.commonpath([each.path, node.path]))
        if clues.total() and (best is None or score > best[0]):
            best = score, Location(each.name, each.path, line, clues.most_common(1)[0][0])
    starts = (root.node for root in analysis.facts.roots if analysis.stage(root.node) is Stage.PRODUCTION)
    first = next((Location(e.name, e.path, e.line, "production starts there") for e in starts), None)
    return best[1] if best else first


def _words(node: Node) -> set[str]:
    words = re.findall(r"[A-Z]?[a-z]{3,}", "".join(name_parts(node.name)[-1:]))
    return {each.lower() for each in words} - {"get", "set", "init", "the", "for", "from", "with"}
