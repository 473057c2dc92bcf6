"""The transitive closure of a graph, such as that of includes or of glob imports."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


def reachable(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[T]:
    """The starts, and then all that they lead to, nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for vertex in found:
        for each in successors(vertex):
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found


class Closure(Generic[T]):
    """Keeps each set of vertices as the bits of one integer, so that a union is a single operation.

    It takes one union for each edge. Only a vertex that some edge leads to has a bit.
    """

    def __init__(self) -> None:
        self._vertices: list[T] = []
        self.bits: dict[T, int] = {}
        # What each vertex leads to in one step, and in one or more.
        self.direct: dict[T, int] = defaultdict(int)
        self.reached: dict[T, int] = defaultdict(int)

    def add(self, edges: Mapping[T, Iterable[T]]) -> bool:
        """Add the edges from some vertices that no other leads to, and say whether any edge is new."""
        before = [self.direct[source] for source in edges]
        for source, targets in edges.items():
            for target in targets:
                if target not in self.bits:
                    self.bits[target] = 1 << len(self._vertices)
                    self._vertices.append(target)
                self.direct[source] |= self.bits[target]
        unvisited = set(edges)
        for source in edges:
            if source in unvisited:
                self._visit(source, unvisited, {})
        return before != [self.direct[source] for source in edges]

    def _visit(self, vertex: T, unvisited: set[T], stack: dict[T, int]) -> int:
        """Tarjan's search for strongly connected components, whose members all reach the same vertices.

        Returns the lowest position on the stack that the vertex leads back to.
        """
        unvisited.remove(vertex)
        lowest = stack[vertex] = len(stack)
        for target in self.members(self.direct[vertex]):
            if target in unvisited:
                lowest = min(lowest, self._visit(target, unvisited, stack))
            lowest = min(lowest, stack.get(target, lowest))
            self.reached[vertex] |= self.bits[target] | self.reached[target]
        while vertex in stack and lowest == stack[vertex]:
            self.reached[stack.popitem()[0]] = self.reached[vertex]
        return lowest

    def members(self, mask: int) -> Iterator[T]:
        while mask:
            lowest = mask & -mask
            yield self._vertices[lowest.bit_length() - 1]
            mask ^= lowest
