"""The vocabulary as llguidance needs it.

llguidance can read a tokenizer's file itself, but it does not decode added tokens. A grammar has to judge
the very bytes that the answer will have, so it is given ours.
"""

from collections.abc import Set
from typing import TYPE_CHECKING

from livepath.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLTokenizer


class _Vocabulary:
    """The attributes that llguidance's `TokenizerWrapper` reads."""

    def __init__(self, tokenizer: Tokenizer, size: int, end_id: int) -> None:
        self._tokenizer = tokenizer
        self.tokens = tokenizer.all_token_bytes(size)
        self.bos_token_id = None
        self.eos_token_id = end_id
        # A grammar can name these tokens, as in `<think>`, and its text never matches them.
        self.special_token_ids = [
            token
            for text, token in tokenizer.added_ids.items()
            if tokenizer.is_control(token) or (text.startswith("<") and text.endswith(">"))
        ]

    def __call__(self, text: bytes) -> list[int]:
        return self._tokenizer.encode(text.decode(errors="replace"), add_special_tokens=False)


def grammar_vocabulary(tokenizer: Tokenizer, model_size: int, end_ids: Set[int]) -> "LLTokenizer":
    from llguidance import LLTokenizer, TokenizerWrapper

    size = max(model_size, tokenizer.size, max(tokenizer.added_ids.values(), default=0) + 1)
    vocabulary = TokenizerWrapper(_Vocabulary(tokenizer, size, min(end_ids)))
    return LLTokenizer(vocabulary, eos_token=sorted(end_ids))
