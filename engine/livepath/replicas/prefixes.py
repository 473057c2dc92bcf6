"""Chained hashes of a prompt's text, which show without a tokenizer whether two prompts share a prefix."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from livepath.errors import RequestError
from livepath.server.wire import parse_object

_BLOCK_CHARACTERS = 64  # about one block of the KV cache
_MOST_BLOCKS = 2048
_MOST_REMEMBERED = 1 << 16
# Of every dialect, in the order that a prompt has them.
_FIELDS = (
    *("tools", "system", "instructions", "messages", "input"),
    *("images", "input_extra", "input_prefix", "prompt"),
)
# These differ between dialects, or between turns, where the prompt does not.
_NOT_TEXT = frozenset({"role", "type", "id", "status", "cache_control", "signature", "annotations"})
_IMAGE_TYPES = ("image_url", "input_image", "image")
_IMAGE_BLOCKS = 32  # an image weighs as much as this much text, whatever the size of its file


def prefix_hashes(body: bytes, max_depth: int, caller: int) -> list[int]:
    """One hash for each whole block of text, covering the caller, the salt and all the text before it.

    A bad body has none; a replica refuses it.
    """
    try:
        request = parse_object(body, max_depth)
    except RequestError:
        return []
    texts, room = [], _BLOCK_CHARACTERS * _MOST_BLOCKS
    for text in _texts([{field: request.get(field)} for field in _FIELDS]):
        texts.append(text[:room])
        if (room := room - len(text)) <= 0:
            break
    whole, hashes = "".join(texts), [hash((caller, str(request.get("cache_salt"))))]
    for end in range(_BLOCK_CHARACTERS, len(whole) + 1, _BLOCK_CHARACTERS):
        hashes.append(hash((hashes[-1], whole[end - _BLOCK_CHARACTERS : end])))
    return hashes[1:]


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, int):  # a token's id
        yield f"{value:4},"
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, dict) and value.get("type") in _IMAGE_TYPES:
        yield _image_text(max(_texts(value | {"type": None}), key=len, default=""))
    elif isinstance(value, dict):
        yield from map(_image_text, _texts(value.get("images")))  # Ollama's, which come before the text
        for key in sorted(value.keys() - _NOT_TEXT - {"images"}):
            yield from _texts(value[key])


def _image_text(encoded: str) -> str:
    """A digest of all the base64, since two images may begin alike for longer than a prefix is followed."""
    data = encoded.rpartition(",")[2].encode(errors="replace")
    return hashlib.sha256(data).hexdigest() * _IMAGE_BLOCKS


class PrefixIndex:
    """The prefixes that one replica was sent most recently, and so probably still has in its cache."""

    def __init__(self) -> None:
        self._hashes: OrderedDict[int, None] = OrderedDict()

    def matched(self, hashes: Sequence[int]) -> int:
        return next((count for count, each in enumerate(hashes) if each not in self._hashes), len(hashes))

    def add(self, hashes: Sequence[int]) -> None:
        for each in reversed(hashes):  # so that a prompt's end is forgotten before its start
            self._hashes[each] = None
            self._hashes.move_to_end(each)
        while len(self._hashes) > _MOST_REMEMBERED:
            self._hashes.popitem(last=False)
