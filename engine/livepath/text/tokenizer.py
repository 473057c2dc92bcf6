"""Text to token ids, and token ids to the bytes that they stand for."""

import json
import re
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from typing import NamedTuple

import tokenizers

from livepath.checkpoint import TokenizerFiles
from livepath.errors import ModelError, RequestError
from livepath.text.windows import WINDOW, Windows

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level vocabularies write printable bytes as themselves, and the others as U+0100 onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte
    for index, byte in enumerate(byte for byte in range(256) if byte not in _PRINTABLE)
}

# Some vocabularies, such as DeepSeek's and Gemma 4's in GGUF, do not mark every control token as special.
_LOOKS_LIKE_CONTROL = re.compile(r"<[|\uff5c].+>|<.+[|\uff5c]>")

# Tokenising a window takes megabytes, so requests with long texts take turns.
_LONG_TEXT_TURNS = threading.Semaphore(2)

Escape = Callable[[str], str]


class Escaper:
    """Hides the control tokens in users' text while a template runs, under names that nobody can guess."""

    def __init__(self, control: re.Pattern[str], ids: Mapping[str, int]) -> None:
        self._control = control
        self._ids = ids
        self._nonce = str(secrets.randbits(96))  # digits, so that a change of case leaves it alone
        self._hidden: dict[str, str] = {}

    def escape(self, text: str) -> str:
        return self._control.sub(self._hide, text)

    def is_used_in(self, text: str) -> bool:
        return self._nonce in text

    def restore(self, text: str) -> str:
        if not self._hidden:
            return text
        return re.sub(rf"{self._nonce}\d+\.", lambda found: self._hidden.get(found[0], ""), text)

    def _hide(self, found: re.Match[str]) -> str:
        name = f"{self._nonce}{self._ids[found[0]]}."
        self._hidden[name] = found[0]
        return name


class PairFrame(NamedTuple):
    """The special tokens of a pair of texts, with a None for each text, and the token type of each entry."""

    tokens: list[int | None]
    types: list[int]

    @property
    def size(self) -> int:
        return len(self.tokens) - 2

    def around(self, first: list[int], second: list[int]) -> tuple[list[int], list[int]]:
        """Returns the pair's token ids and their types."""
        texts = iter((first, second))
        parts = [next(texts) if token is None else [token] for token in self.tokens]
        types = [kind for kind, part in zip(self.types, parts, strict=True) for _ in part]
        return [token for part in parts for token in part], types


class Tokenizer:
    def __init__(self, files: TokenizerFiles, lowercases: bool = False) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(files.definition)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"The model's tokenizer (tokenizer.json) cannot be loaded: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        if lowercases:  # unlike `str.lower`, a normaliser leaves special tokens alone
            steps = (tokenizers.normalizers.Lowercase(), self._tokenizer.normalizer)
            self._tokenizer.normalizer = tokenizers.normalizers.Sequence(
                [step for step in steps if step is not None]
            )
        self._added = self._tokenizer.get_added_tokens_decoder()
        self.added_ids: dict[str, int] = {token.content: index for index, token in self._added.items()}
        self._control_ids = {
            text: index
            for text, index in self.added_ids.items()
            if self.is_control(index) or _LOOKS_LIKE_CONTROL.fullmatch(text)
        }
        longest_first = sorted(self._control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        decoder = self._decoder = self._tokenizer.decoder
        self._last_letter_length = len(decoder.decode(["a", "a"])) - 1 if decoder else 0  # with any space
        decoding = json.dumps(json.loads(decoder.__getstate__())) if decoder else ""
        self._byte_level = '"ByteLevel"' in decoding
        self._byte_fallback = '"ByteFallback"' in decoding
        self._bytes: dict[int, bytes] = {}
        self.eos_token_id: int | None = self._tokenizer.token_to_id(files.special_tokens.get("eos_token", ""))

    @property
    def size(self) -> int:
        return int(self._tokenizer.get_vocab_size())

    @cached_property
    def longest_token(self) -> int:
        """No token covers more characters than this."""
        return max(map(len, self._tokenizer.get_vocab()), default=1)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return [token for part in self.encode_lazily(text, add_special_tokens) for token in part]

    def encode_lazily(self, text: str, add_special_tokens: bool = True) -> Iterator[list[int]]:
        """The tokens of `encode`, some at a time, so that the caller can stop when it has seen enough."""
        before, after = self.frame if add_special_tokens else ([], [])
        yield before
        yield from self._windows(self._tokenizer, text)
        yield after

    def decode(self, token_ids: list[int], skip_special_tokens: bool = False) -> str:
        text: str = self._tokenizer.decode(token_ids, skip_special_tokens)
        return text

    def escaper(self) -> "Escaper":
        return Escaper(self._control, self._control_ids)

    def encode_template(self, text: str, escaper: "Escaper") -> list[int]:
        """Encodes a rendered template. Control tokens that were escaped stay ordinary text."""
        return [token for part in self.encode_template_lazily(text, escaper) for token in part]

    def encode_template_lazily(self, text: str, escaper: "Escaper") -> Iterator[list[int]]:
        if not escaper.is_used_in(text):
            yield from self._windows(self._tokenizer, text)
            return
        start = 0
        for control in self._control.finditer(text):  # these are the template's own
            yield from self._windows(self._without_control, escaper.restore(text[start : control.start()]))
            yield [self._control_ids[control[0]]]
            start = control.end()
        yield from self._windows(self._without_control, escaper.restore(text[start:]))

    def _windows(self, tokenizer: tokenizers.Tokenizer, text: str) -> Iterator[list[int]]:
        return Windows(text, partial(_encode, tokenizer), self.token_bytes).tokens()

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before a text, such as BOS, and those that go after it."""
        framed = self._tokenizer.encode("a")
        own = [index for index, sequence in enumerate(framed.sequence_ids) if sequence is not None]
        return (framed.ids[: own[0]], framed.ids[own[-1] + 1 :]) if own else (framed.ids, [])

    @cached_property
    def pair_frame(self) -> PairFrame:
        framed, frame = self._tokenizer.encode("a", "a"), PairFrame([], [])
        for index, text in enumerate(framed.sequence_ids):
            if text is None or text not in framed.sequence_ids[:index]:
                frame.tokens.append(framed.ids[index] if text is None else None)
                frame.types.append(framed.type_ids[index])
        return frame

    def token_id(self, name: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(name)
        return token

    def added_id(self, text: str) -> int | None:
        return self.added_ids.get(text)

    def is_control(self, token_id: int) -> bool:
        return token_id in self._added and self._added[token_id].special

    def token_bytes(self, token_id: int) -> bytes:
        """What the token adds to running text. It may be part of a character."""
        if token_id not in self._bytes:
            self._bytes[token_id] = self._spell(token_id)
        return self._bytes[token_id]

    def token_text(self, token_id: int) -> str:
        return self.token_bytes(token_id).decode(errors="replace")

    def all_token_bytes(self, count: int) -> list[bytes]:
        """`token_bytes` of the first `count` ids, without keeping them."""
        return [self._spell(token_id) for token_id in range(count)]

    def _spell(self, token_id: int) -> bytes:
        """Added tokens go through the decoder as the others do: Gemma 3's runs of spaces are among them."""
        name: str | None = self._tokenizer.id_to_token(token_id)
        if name is None:  # embeddings are often padded past the vocabulary
            return b""
        if self._byte_level and all(character in _BYTE_OF for character in name):
            spelling = bytes(_BYTE_OF[character] for character in name)
            is_garbled = token_id in self._added and "\ufffd" in spelling.decode(errors="replace")
            # The library turns an added word such as "café" into invalid UTF-8.
            return name.encode() if is_garbled and self._is_only_added(name) else spelling
        if self._byte_fallback and (byte := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(byte[1])
        if self._decoder is None:
            return f" {name}".encode()
        # Decoders treat the first and last tokens differently, so see what it adds between two others.
        text: str = self._decoder.decode(["a", name, "a"])
        return text[1 : len(text) - self._last_letter_length].encode()

    def _is_only_added(self, name: str) -> bool:
        return self._tokenizer.model.token_to_id(name) is None

    @cached_property
    def _without_control(self) -> tokenizers.Tokenizer:
        plain = tokenizers.Tokenizer.from_str(self._tokenizer.to_str())
        plain.add_special_tokens(list(self._control_ids))
        plain.encode_special_tokens = True
        return plain


def _encode(tokenizer: tokenizers.Tokenizer, text: str) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The prompt is not valid Unicode: {error.reason}.", "prompt") from error
    # The batch call releases the GIL, so a long prompt does not hold up running requests.
    with _LONG_TEXT_TURNS if len(text) >= WINDOW else nullcontext():
        token_ids: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
    return token_ids
