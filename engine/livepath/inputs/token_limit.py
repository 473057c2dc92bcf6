"""Stops tokenising a prompt once it is well past the context, so that refusing it costs little."""

from collections.abc import Iterable
from dataclasses import dataclass

from livepath.errors import ContextLengthError
from livepath.text import Tokenizer

# A prompt that is only a little too long is counted to its end, which tells the client how much to cut.
_MARGIN_TOKENS = 8192
# Evaluations tokenise documents that are longer than the context, and cut them up afterwards.
ALWAYS_COUNTED_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class TokenLimit:
    """The limit for one prompt.

    With `count_only`, the tokens are not for the model, and a text of moderate size always passes.
    """

    tokenizer: Tokenizer
    context: int
    param: str
    count_only: bool = False

    def collect(self, parts: Iterable[list[int]], characters: int) -> list[int]:
        """Joins the lazily made tokens of a text that has this many characters."""
        if self.count_only and characters <= ALWAYS_COUNTED_CHARACTERS:
            return [token for part in parts for token in part]
        most = self.context + _MARGIN_TOKENS
        if characters > most and (least := characters // self.tokenizer.longest_token) > most:
            raise self._overflow(least, characters)
        token_ids: list[int] = []
        for part in parts:
            token_ids += part
            if len(token_ids) > most:
                raise self._overflow(len(token_ids), characters)
        return token_ids

    def check(self, text: str) -> None:
        """Refuses a text that is sure not to fit."""
        self.collect(self.tokenizer.encode_lazily(text, add_special_tokens=False), len(text))

    def _overflow(self, least_tokens: int, characters: int) -> ContextLengthError:
        size = f"{characters} characters, or at least {least_tokens} tokens"
        return ContextLengthError(least_tokens, self.context, self.param, size)
