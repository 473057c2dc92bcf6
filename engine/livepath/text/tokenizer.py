"""Text to token ids, and token ids to the bytes that they stand for."""

import json
import re
import secrets
from collections.abc import Callable, Mapping
from functools import cached_property

import tokenizers

from livepath.checkpoint import TokenizerFiles
from livepath.errors import ModelError, RequestError

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# Byte-level vocabularies write printable bytes as themselves, and the others as U+0100 onwards.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte
    for index, byte in enumerate(byte for byte in range(256) if byte not in _PRINTABLE)
}

# Some vocabularies, such as DeepSeek's, do not mark the tokens that separate turns as special.
_LOOKS_LIKE_CONTROL = re.compile(r"<[|\uff5c].+[|\uff5c]>")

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


class Tokenizer:
    def __init__(self, files: TokenizerFiles) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(files.definition)
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"The model's tokenizer (tokenizer.json) cannot be loaded: {error}") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._added = self._tokenizer.get_added_tokens_decoder()
        self._added_ids: dict[str, int] = {token.content: index for index, token in self._added.items()}
        self._control_ids = {
            text: index
            for text, index in self._added_ids.items()
            if self.is_control(index) or _LOOKS_LIKE_CONTROL.fullmatch(text)
        }
        longest_first = sorted(self._control_ids, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        decoder = self._tokenizer.decoder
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
        return _encode(self._tokenizer, text, add_special_tokens)

    def decode(self, token_ids: list[int], skip_special_tokens: bool = False) -> str:
        text: str = self._tokenizer.decode(token_ids, skip_special_tokens)
        return text

    def definition(self) -> str:
        text: str = self._tokenizer.to_str()
        return text

    def escaper(self) -> "Escaper":
        return Escaper(self._control, self._control_ids)

    def encode_template(self, text: str, escaper: "Escaper") -> list[int]:
        """Encodes a rendered template. Control tokens that were escaped stay ordinary text."""
        if not escaper.is_used_in(text):
            return self.encode(text, add_special_tokens=False)
        token_ids: list[int] = []
        # Odd pieces are the template's own control tokens.
        for index, piece in enumerate(self._control.split(text)):
            if index % 2:
                token_ids.append(self._control_ids[piece])
            elif piece:
                token_ids += _encode(self._without_control, escaper.restore(piece), False)
        return token_ids

    def added_id(self, text: str) -> int | None:
        return self._added_ids.get(text)

    def is_control(self, token_id: int) -> bool:
        return token_id in self._added and self._added[token_id].special

    def token_bytes(self, token_id: int) -> bytes:
        """What the token adds to running text. It may be part of a character."""
        if token_id not in self._bytes:
            self._bytes[token_id] = self._spell(token_id)
        return self._bytes[token_id]

    def token_text(self, token_id: int) -> str:
        return self.token_bytes(token_id).decode(errors="replace")

    def _spell(self, token_id: int) -> bytes:
        name: str | None = self._tokenizer.id_to_token(token_id)
        if name is None:  # embeddings are often padded past the vocabulary
            return b""
        if token_id in self._added:
            return name.encode()
        if self._byte_level and all(character in _BYTE_OF for character in name):
            return bytes(_BYTE_OF[character] for character in name)
        if self._byte_fallback and (byte := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(byte[1])
        # Decoders drop a leading space, so see what the token adds after another one.
        return self.decode([token_id, token_id])[len(self.decode([token_id])) :].encode()

    @cached_property
    def _without_control(self) -> tokenizers.Tokenizer:
        plain = tokenizers.Tokenizer.from_str(self.definition())
        plain.add_special_tokens(list(self._control_ids))
        plain.encode_special_tokens = True
        return plain


def _encode(tokenizer: tokenizers.Tokenizer, text: str, add_special_tokens: bool) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"The prompt is not valid Unicode: {error.reason}.", "prompt") from error
    # The batch call releases the GIL, so a long prompt does not hold up running requests.
    token_ids: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids
    return token_ids
