"""Ends a model's reasoning once it has used its budget of tokens."""

from collections.abc import Callable


class ThinkingBudget:
    """Counts reasoning tokens as they are sampled, and forces the end marker when the budget is spent."""

    def __init__(
        self,
        tokens: int,
        markers: tuple[str, str],
        end_ids: list[int],
        spell: Callable[[int], bytes],
        has_begun: bool,
    ) -> None:
        """`markers` start and end the reasoning, and `end_ids` spell the second and anything after it."""
        self._left = tokens
        self._start, self._end = (marker.encode() for marker in markers)
        self._end_ids = end_ids
        self._spell = spell
        self._has_begun = has_begun
        self._text = b""  # as much of the output as might be part of a marker
        self._forced = 0
        self.is_over = False

    @property
    def forced_token(self) -> int | None:
        is_due = self._has_begun and not self.is_over and self._left <= 0
        return self._end_ids[self._forced] if is_due else None

    def accept(self, token: int) -> None:
        self._forced = self._forced + 1 if token == self.forced_token else 0
        self._text += self._spell(token)
        if self._has_begun:
            self._left -= 1
            self.is_over = self._forced == len(self._end_ids) if self._forced else self._end in self._text
            self._text = self._text[-len(self._end) :]
        else:  # reasoning counts only at the start of an answer
            self._text = self._text.lstrip()
            self._has_begun = self._text.startswith(self._start)
            self.is_over = not self._has_begun and not self._start.startswith(self._text)
