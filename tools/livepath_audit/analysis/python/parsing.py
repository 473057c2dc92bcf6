"""One Python file, reduced to what linking needs. This is what the cache of parsed files holds."""

import pickle
from typing import NamedTuple

from msgspec import msgpack

from livepath_audit.analysis.python import lowering
from livepath_audit.analysis.python.summary import summarise
from livepath_audit.analysis.survey import survey
from livepath_audit.syntax.python import File


class Parsed(NamedTuple):
    """All are packed, because a large tree's instructions would not fit in memory all at once."""

    summary: bytes
    unit: bytes
    survey: bytes


def parse(path: str, source: bytes) -> Parsed:
    file = File(path, source)
    # Sorted sets give the same bytes for the same content, which a digest relies on.
    surveyed = msgpack.encode(survey(file.parsed.tree), order="deterministic")
    unit = lowering.lower(file)
    return Parsed(msgpack.encode(summarise(unit)), pickle.dumps(unit, pickle.HIGHEST_PROTOCOL), surveyed)
