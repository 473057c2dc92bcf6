"""The tests that reach some code."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from livepath_audit.analysis.facts import Facts, Node, owner
from livepath_audit.project.roles import Role


class Callers:
    """The call graph, walked against its edges. A function and its copies count as one."""

    def __init__(self, facts: Facts) -> None:
        self._callers: dict[Node, list[Node]] = defaultdict(list)
        for edge in facts.edges:
            self._callers[_original(edge.target)].append(_original(owner(edge.source)))
        self.test_roots = {_original(root.node) for root in facts.roots if root.role is Role.TEST}

    def reaching(self, targets: Iterable[Node]) -> set[Node]:
        """The targets, and everything from which one can be reached."""
        reached = set(map(_original, targets))
        pending = list(reached)
        while pending:
            callers = set(self._callers.get(pending.pop(), ())) - reached
            reached |= callers
            pending += callers
        return reached

    def distances(self, target: Node) -> dict[Node, int]:
        """Everything from which the target can be reached, with the fewest edges on the way."""
        distances = {_original(target): 0}
        for node in (pending := [_original(target)]):
            for caller in self._callers.get(node, ()):
                if caller not in distances:
                    distances[caller] = distances[node] + 1
                    pending.append(caller)
        return distances


def _original(node: Node) -> Node:
    return node.copy_of or node


def pytest_id(test: Node) -> str | None:
    """None for a function that pytest does not collect, such as a fixture."""
    parts, module = test.name.split("."), Path(test.path).stem
    inner = parts[parts.index(module) + 1 :] if module in parts else parts[-1:]
    is_collected = (
        inner and inner[-1].startswith("test") and not any(re.match("[a-z]", each) for each in inner[:-1])
    )
    return "::".join([test.path, *inner]) if is_collected else None
