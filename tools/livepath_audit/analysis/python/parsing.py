"""One Python file, reduced to what linking needs. This is what the cache of parsed files holds."""

import pickle
from typing import NamedTuple

from msgspec import msgpack

from livepath_audit.analysis.python import lowering
from livepath_audit.analysis.python.summary import summarise


class Parsed(NamedTuple):
    """Both are packed, because a large tree's instructions would not fit in memory all at once."""

    summary: bytes
    unit: bytes


def parse(path: str, source: bytes) -> Parsed:
    unit = lowering.parse(path, source)
    return Parsed(msgpack.encode(summarise(unit)), pickle.dumps(unit, pickle.HIGHEST_PROTOCOL))
