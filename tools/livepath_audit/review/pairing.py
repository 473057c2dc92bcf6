"""Which function of the base became which function of the change, through moves and renames."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.review.shapes import skeleton, wording
from livepath_audit.review.syntax.tree import MODULE, Function

_ALIKE = 0.6
# A word that more functions than this have says nothing about which is which.
_MOST_SHARING = 30
_SAME: tuple[Callable[[Function], Hashable], ...] = (
    lambda each: (each.file.path, each.name, each.key),
    lambda each: (each.name, each.key),
    lambda each: (each.file.path, each.name),
    lambda each: (each.name == MODULE, each.key),
    lambda each: (each.short_name, skeleton(each.body)),
    lambda each: (each.name == MODULE, each.is_test, skeleton(each.body)),
)


@dataclass(eq=False)
class Pair:
    """A function that was added has no `old`."""

    old: Function | None
    new: Function

    @property
    def is_edited(self) -> bool:
        return self.old is None or self.old.key != self.new.key

    @cached_property
    def is_only_renamed(self) -> bool:
        return self.old is not None and wording(self.old) == wording(self.new)


def pair_up(before: list[Function], after: list[Function]) -> tuple[list[Pair], list[Function]]:
    """A pair for each function that exists now, and the functions that are gone."""
    earlier: dict[Function, Function] = {}
    for key in _SAME:
        waiting: dict[Hashable, deque[Function]] = defaultdict(deque)
        for old in before:
            waiting[key(old)].append(old)
        for new in after if before else ():
            if new not in earlier and (found := waiting.get(key(new))):
                earlier[new] = found.popleft()
        before = _without(before, earlier)
    earlier |= _most_alike(before, [each for each in after if each not in earlier])
    return [Pair(earlier.get(new), new) for new in after], _without(before, earlier)


def _without(functions: list[Function], earlier: dict[Function, Function]) -> list[Function]:
    taken = set(earlier.values())
    return [each for each in functions if each not in taken]


def _most_alike(before: list[Function], after: list[Function]) -> dict[Function, Function]:
    """Functions that were both renamed and edited, found through the words that they share."""
    words = {
        each: {node.text for node in each.nodes if node.text} | {each.short_name} for each in before + after
    }
    having = defaultdict(list)
    for at, old in enumerate(before):
        for word in words[old]:
            having[word].append(at)
    scores = []
    for position, new in enumerate(after):
        shared = Counter(
            at for w in sorted(words[new]) if len(having[w]) <= _MOST_SHARING for at in having[w]
        )
        for at, _ in shared.most_common(_MOST_SHARING):
            old = before[at]
            score = 2 * len(words[old] & words[new]) / (len(words[old]) + len(words[new]))
            is_same_sort = (old.is_test, old.name == MODULE) == (new.is_test, new.name == MODULE)
            if (
                score >= (_ALIKE / 2 if old.name == new.name != MODULE else _ALIKE)
                and is_same_sort
                and old.file.language == new.file.language
            ):
                scores.append((-score, position, at))
    found: dict[Function, Function] = {}
    taken = set()
    for _, position, at in sorted(scores):
        if after[position] not in found and at not in taken:
            found[after[position]] = before[at]
            taken.add(at)
    return found
