"""Matches each function of the base with the one that it became, through moves and renames."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

from livepath_audit.review.shapes import canonical_form, skeleton
from livepath_audit.syntax.tree import MODULE, Function

_MIN_SIMILARITY = 0.6
# A word that more functions than this share is too common to match them by.
_MOST_SHARING = 30
_MATCH_KEYS: tuple[Callable[[Function], Hashable], ...] = (
    lambda each: (each.file.path, each.name, each.key),
    lambda each: (each.name, each.key),
    lambda each: (each.file.path, each.name),
    lambda each: (each.name == MODULE, each.key),
    lambda each: (each.short_name, skeleton(each.body)),
    lambda each: (each.name == MODULE, each.is_test, skeleton(each.body)),
)


@dataclass(eq=False)
class Pair:
    """A function at the base and now. One that was added has no `old`."""

    old: Function | None
    new: Function
    gains_waiver: bool = False  # the rules must then examine it, or the waiver would seem unused

    @property
    def is_edited(self) -> bool:
        return self.gains_waiver or self.old is None or self.old.key != self.new.key

    @cached_property
    def is_only_renamed(self) -> bool:
        return self.old is not None and canonical_form(self.old) == canonical_form(self.new)


def pair_up(before: list[Function], after: list[Function]) -> tuple[list[Pair], list[Function]]:
    """A pair for each function that exists now, and the functions that are gone."""
    earlier: dict[Function, Function] = {}
    for key in _MATCH_KEYS:
        waiting: dict[Hashable, deque[Function]] = defaultdict(deque)
        for old in before:
            waiting[key(old)].append(old)
        for new in after if before else ():
            if new not in earlier and (found := waiting.get(key(new))):
                earlier[new] = found.popleft()
        before = _without(before, earlier)
    earlier |= _most_similar(before, [each for each in after if each not in earlier])
    return [Pair(earlier.get(new), new) for new in after], _without(before, earlier)


def _without(functions: list[Function], earlier: dict[Function, Function]) -> list[Function]:
    taken = set(earlier.values())
    return [each for each in functions if each not in taken]


def _most_similar(before: list[Function], after: list[Function]) -> dict[Function, Function]:
    """Functions that were both renamed and edited, found through the words that they share."""
    words = {each: {each.short_name, *(node.text for node in each.nodes)} - {""} for each in before + after}
    having = defaultdict(list)
    for old in before:
        for word in words[old]:
            having[word].append(old)
    candidates = []
    for new in after:
        telling = (word for word in sorted(words[new]) if len(having[word]) <= _MOST_SHARING)
        for old, _ in Counter(old for word in telling for old in having[word]).most_common(_MOST_SHARING):
            score = 2 * len(words[old] & words[new]) / (len(words[old]) + len(words[new]))
            candidates += [(score, old, new)] if _may_be_same(old, new, score) else []
    found: dict[Function, Function] = {}
    taken = set()
    for _, old, new in sorted(candidates, key=lambda each: -each[0]):
        if new not in found and old not in taken:
            found[new] = old
            taken.add(old)
    return found


def _may_be_same(old: Function, new: Function, likeness: float) -> bool:
    was, now = ((each.is_test, each.name == MODULE, each.file.language) for each in (old, new))
    return was == now and likeness >= (
        _MIN_SIMILARITY / 2 if old.name == new.name != MODULE else _MIN_SIMILARITY
    )
