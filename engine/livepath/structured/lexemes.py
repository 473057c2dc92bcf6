"""Decides which parts of a GBNF grammar llguidance's lexer may match, and which its parser must.

GBNF describes characters. llguidance is fast only where a lexer matches many characters as one lexeme, but
its lexer is greedy and never backtracks. With `[a-z]+` as a lexeme, `[a-z]+ "s" rest` could never reach
`rest`.

Greed loses nothing if all the parses of a text agree on where its lexemes end. Call the place between two
items of a sequence, or two turns of a repetition, a joint. A lexeme ends at the joints of the parser's nodes,
and at no others. So if two joints can be crossed by the same character after the same text, both of their
nodes belong to the parser, or neither does. The subset construction finds those joints, on an automaton that
accepts more than the grammar does: it forgets counts, and which use of a rule it is in.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from livepath.structured.gbnf import Character, Choice, Node, Repeat, Sequence, Token

# The construction can be exponential. Past this, the parser takes every character, which is slow but right.
_MAX_STEPS = 200_000

Joint = tuple[Node, int]  # a sequence or a repetition, and the index of the child that comes next


def parser_nodes(root: Node) -> set[Node]:
    """The nodes that cannot be lexemes, or parts of one."""
    graph = _Graph(root)
    regular = graph.derive(lambda node: 1 if isinstance(node, Token) else len(node.children))
    if root in regular:
        return set()
    ties = graph.ties()
    if ties is None:
        return {node for node in graph.uses if not isinstance(node, Character)}
    irregular = graph.uses.keys() - regular
    return _reachable(irregular, lambda node: [*ties[node], *(user for user, _ in graph.uses[node])])


class _Graph:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._steps = 0
        self.uses: dict[Node, list[Joint]] = {
            node: [] for node in _reachable([root], lambda node: node.children)
        }
        for node in self.uses:
            for index, child in enumerate(node.children):
                self.uses[child].append((node, index))
        self._nullable = self.derive(_nullable_children_needed)

    def derive(self, needed: Callable[[Node], int]) -> set[Node]:
        """The nodes that have a property, given how many of a node's children must have it first."""
        missing = {node: needed(node) for node in self.uses}
        found = [node for node, count in missing.items() if count == 0]
        for node in found:  # it grows meanwhile
            for user, _ in self.uses[node]:
                missing[user] -= 1
                if missing[user] == 0:
                    found.append(user)
        return set(found)

    def ties(self) -> defaultdict[Node, set[Node]] | None:
        """For each node, others whose joints compete with its own. None if that takes too long to find."""
        ties: defaultdict[Node, set[Node]] = defaultdict(set)
        first_leaves, joints_after = cache(self._first_leaves), cache(self._joints_after)
        states = [frozenset[Joint]([(Sequence([self._root]), 0)])]
        seen = set(states)
        for state in states:
            moves = [(joint[0], leaf) for joint in state for leaf in first_leaves(joint)]
            for rivals in self._by_character(moves):
                first = rivals[0][0]
                for owner, _ in rivals:
                    ties[first].add(owner)
                    ties[owner].add(first)
                following = frozenset[Joint]().union(*(joints_after(leaf) for _, leaf in rivals))
                self._steps += len(following)
                if following not in seen:
                    seen.add(following)
                    states.append(following)
            if self._steps > _MAX_STEPS:
                return None
        return ties

    def _by_character(self, moves: list[tuple[Node, Node]]) -> Iterable[list[tuple[Node, Node]]]:
        """The moves that each character allows. A token may be any text."""
        spans = [
            (first, last + 1, (owner, leaf))
            for owner, leaf in moves
            for first, last in (leaf.ranges if isinstance(leaf, Character) else [(0, 1 << 21)])
        ]
        cuts = sorted({point for start, stop, _ in spans for point in (start, stop)})
        groups = defaultdict(list)
        for start, stop, move in spans:
            for index in range(bisect_left(cuts, start), bisect_left(cuts, stop)):
                groups[index].append(move)
                self._steps += 1
        return groups.values()

    def _first_leaves(self, joint: Joint) -> list[Node]:
        """The characters and tokens that can come right after a joint."""
        nodes = _reachable(self._opening(*joint), lambda node: self._opening(node, 0))
        self._steps += len(nodes)
        return [node for node in nodes if isinstance(node, Character | Token)]

    def _opening(self, node: Node, start: int) -> Iterator[Node]:
        for index in range(start, len(node.children)):
            yield node.children[index]
            if isinstance(node, Sequence) and node.children[index] not in self._nullable:
                return

    def _joints_after(self, leaf: Node) -> set[Joint]:
        joints: set[Joint] = set()
        for node in _reachable([leaf], self._ended_by):
            self._steps += len(self.uses[node])
            for user, index in self.uses[node]:
                if isinstance(user, Sequence) and index + 1 < len(user.children):
                    joints.add((user, index + 1))
                elif isinstance(user, Repeat) and user.most != 1:
                    joints.add((user, 0))
        return joints

    def _ended_by(self, node: Node) -> Iterator[Node]:
        """The nodes that can end where this child of theirs does."""
        for user, index in self.uses[node]:
            rest = (user.children[later] for later in range(index + 1, len(user.children)))
            if not isinstance(user, Sequence) or all(item in self._nullable for item in rest):
                yield user


def _nullable_children_needed(node: Node) -> int:
    if isinstance(node, Repeat):
        return min(node.least, 1)
    return 1 if isinstance(node, Choice | Character | Token) else len(node.children)


def _reachable(starts: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> set[Node]:
    found = set(starts)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found
