"""Which modules a glob import such as `use a::*` may take a name from.

Glob imports form a graph with long chains and with cycles, and searching it for every name would take
quadratic time. So each holder (a module or an enum that some glob imports) gets a bit. One mask per module
says which holders it reaches, and one mask per name says which holders declare it. Their intersection
answers most lookups. Only a name with several candidates needs a search, to see which of them are shadowed.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from livepath_audit.analysis.rust.model import Module, Record
from livepath_audit.syntax.native.closure import Closure

Holder: TypeAlias = Module | Record


class GlobGraph:
    def __init__(self) -> None:
        self._graph = Closure[Holder]()
        self._declaring: dict[str, int] = defaultdict(int)

    def add(self, imported: Mapping[Holder, list[Holder]]) -> bool:
        """Add what some new modules import, and say whether any of it was not known."""
        new = {each for holders in imported.values() for each in holders if each not in self._graph.bits}
        has_grown = self._graph.add(imported)
        for holder in new:
            if isinstance(holder, Module):
                names = [*(name for name, items in holder.items.items() if items), *holder.imports]
            else:
                names = [each.short_name for each in holder.variants]
            for name in names:
                self._declaring[name] |= self._graph.bits[holder]
        return has_grown

    def providers(self, module: Module, name: str) -> list[Holder]:
        """The holders whose declarations of a name the module gets. One hides those that lie behind it."""
        graph = self._graph
        candidates = graph.reached[module] & self._declaring.get(name, 0)
        if candidates.bit_count() < 2:
            return list(graph.members(candidates))
        seen = frontier = graph.direct[module]
        while frontier and candidates & ~seen:
            expanded, frontier = frontier & ~candidates, 0
            for holder in graph.members(expanded):
                frontier |= graph.direct[holder] & ~seen
            seen |= frontier
        return list(graph.members(candidates & seen))
