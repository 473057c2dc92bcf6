"""What partitions send each other, and the ids under which it is stored.

An id is a hash of content, so the same thing has the same id in every run, whatever else has changed. No
entity holds a line number, so moving code changes no id.
"""

from __future__ import annotations

import hashlib
import marshal
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

_T = TypeVar("_T", bound=Hashable)
# (type, the ids of the fields...), or a string, a number or None.
_Row: TypeAlias = tuple[int, ...] | str | bytes | float | None

_SHARDS = 256
# New rows are merged into the shards once there are this many.
_MOST_RECENT = 20_000
_TUPLE = 0

_TYPE_IDS: dict[type, int] = {tuple: _TUPLE}
_TYPES: dict[int, type] = {}
_CONSTANTS: dict[int, Any] = {}


def text_id(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def constant(name: str, item: _T) -> _T:
    """Register an object that is compared with `is`, so that it comes back from the store as itself."""
    _CONSTANTS[text_id(f"constant {name}")] = item
    return item


class Entity(Struct, frozen=True, cache_hash=True, gc=False):
    """An immutable record. Its fields are entities, homes, tuples, strings, numbers or None."""

    def __init_subclass__(cls) -> None:
        _TYPE_IDS[cls] = text_id(f"{cls.__module__}.{cls.__name__}")
        _TYPES[_TYPE_IDS[cls]] = cls


class AbstractValue(Entity, frozen=True):
    """Stands for a set of run-time objects, such as "the instances of this class"."""

    # Whether programs make so many of this kind that a crowded set turns them away first.
    floods: ClassVar[bool] = False


class Marker(AbstractValue, frozen=True):
    """A value with no parts, of which there is one of each kind. It takes no room in a full set."""

    meaning: str


def marker(meaning: str) -> Marker:
    return constant(meaning, Marker(meaning))


UNKNOWN = marker("anything from outside, or that escaped and came back")


class Home:
    """The name of a partition."""

    def __init__(self, name: str) -> None:
        self.id = text_id(f"home {name}")
        self.home = self


@dataclass
class StoredEntities:
    """The rows of earlier runs. A shard is decoded only when one of its ids is needed."""

    shards: list[bytes] = field(default_factory=lambda: [marshal.dumps({})] * _SHARDS)
    recent: dict[int, _Row] = field(default_factory=dict)


class Codec:
    """Turns entities into ids and back. `known` holds the objects that the run makes for itself, by id."""

    def __init__(self, known: Mapping[int, Any], stored: StoredEntities) -> None:
        self.entities: dict[int, Any] = {**_CONSTANTS, **known}
        self.ids: dict[Any, int] = {item: number for number, item in self.entities.items()}
        self._stored = stored
        self._shards: dict[int, dict[int, _Row]] = {}

    def id_of(self, item: Any) -> int:
        number = self.ids.get(item)
        if number is not None:
            return number
        row: _Row
        if (kind := _TYPE_IDS.get(type(item))) is not None:
            known, fields = self.ids.get, astuple(item) if kind else item
            row = (kind, *[known(each) or self.id_of(each) for each in fields])
            number = hash(row)  # The hash of a tuple of integers is the same in every process.
        else:
            # True, 1 and 1.0 are one key of `ids`, so whichever comes first must give the same id.
            is_whole = isinstance(item, int) or (isinstance(item, float) and item.is_integer())
            row = item = int(item) if is_whole else item
            assert item is None or isinstance(item, str | bytes | int | float), item
            number = text_id(repr(item))
        self.ids[item], self.entities[number], self._stored.recent[number] = number, item, row
        return number

    def entity(self, number: int) -> Any:
        if number in self.entities:
            return self.entities[number]
        recent = self._stored.recent
        item: Any = recent[number] if number in recent else self._shard(number % _SHARDS)[number]
        if type(item) is tuple:
            fields = tuple(map(self.entity, item[1:]))
            item = _TYPES[item[0]](*fields) if item[0] else fields
        self.ids[item], self.entities[number] = number, item
        return item

    def _shard(self, index: int) -> dict[int, _Row]:
        if index not in self._shards:
            self._shards[index] = marshal.loads(self._stored.shards[index])
        return self._shards[index]

    def stored(self) -> StoredEntities:
        if len(self._stored.recent) < _MOST_RECENT:
            return self._stored
        shards = [self._shard(index) for index in range(_SHARDS)]
        for number, row in self._stored.recent.items():
            shards[number % _SHARDS][number] = row
        return StoredEntities([marshal.dumps(shard) for shard in shards])
