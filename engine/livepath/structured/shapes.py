"""The values of one JSON type that fit several plain schemas at once."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from livepath.structured.schema_reader import TYPES, Json, Schema

Bound = tuple[float, bool]  # a number, and whether it is itself excluded
_ALLOWS_OTHERS = {"additionalProperties", "patternProperties", "minProperties"}


@dataclass(frozen=True)
class Listed:
    """The values of an `enum` or a `const`."""

    values: list[object]


@dataclass(frozen=True)
class Shape:
    type: str
    parts: tuple[Json, ...]

    def narrowed(self, part: Json) -> "Shape":
        return Shape(self.type, (*self.parts, part))

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def sizes(self, noun: str) -> tuple[int, float]:
        """The least and greatest Length, or number of Items or Properties."""
        return int(max(self.each(f"min{noun}"), default=0)), min(self.each(f"max{noun}"), default=math.inf)

    @property
    def lower(self) -> Bound:
        return max(self._bounds("minimum", "exclusiveMinimum"), default=(-math.inf, True))

    @property
    def upper(self) -> Bound:
        bounds = self._bounds("maximum", "exclusiveMaximum")
        return min(bounds, key=lambda bound: (bound[0], not bound[1]), default=(math.inf, True))

    def _bounds(self, inclusive: str, exclusive: str) -> list[Bound]:
        return [(value, key == exclusive) for key in (inclusive, exclusive) for value in self.each(key)]

    def integers(self) -> range | None:
        """None if it is not a bounded range of integers."""
        (low, excludes_low), (high, excludes_high) = self.lower, self.upper
        if self.type != "integer" or math.isinf(low) or math.isinf(high):
            return None
        start = math.floor(low) + 1 if excludes_low else math.ceil(low)
        return range(start, math.ceil(high) if excludes_high else math.floor(high) + 1)

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.each("required") for name in names))

    @cached_property
    def names(self) -> list[str]:
        """The properties that it mentions."""
        return list(
            dict.fromkeys(name for names in [*self.each("properties"), self.required] for name in names)
        )

    @cached_property
    def tags(self) -> dict[str, set[str]]:
        """For each property that lists strings as its only values, those strings."""
        return {
            name: set(schema["enum"])
            for properties in self.each("properties")
            for name, schema in properties.items()
            if isinstance(schema, dict) and {type(value) for value in schema.get("enum", ())} == {str}
        }

    def property_schemas(self, name: str) -> list[Schema]:
        schemas: list[Schema] = []
        for part in self.parts:
            patterns = part.get("patternProperties", {})
            own = [schema for pattern, schema in patterns.items() if re.search(pattern, name)]
            own += [part["properties"][name]] if name in part.get("properties", ()) else []
            schemas += own or [part.get("additionalProperties", True)]
        return [schema for schema in schemas if schema is not True]

    @property
    def prefix_length(self) -> int:
        return max(map(len, self.each("prefixItems")), default=0)

    def item_schemas(self, index: int) -> list[Schema]:
        schemas = (
            part["prefixItems"][index]
            if index < len(part.get("prefixItems", ()))
            else part.get("items", True)
            for part in self.parts
        )
        return [schema for schema in schemas if schema is not True]

    def closed(self) -> "Shape":
        """Keeps an object to the properties that it lists, unless it allows others in so many words.

        Left open, a model invents properties until its tokens run out.
        """
        is_explicit = any(part.keys() & _ALLOWS_OTHERS for part in self.parts)
        if self.type != "object" or is_explicit or not any(self.each("properties")):
            return self
        return self.narrowed({"properties": dict.fromkeys(self.names, True), "additionalProperties": False})

    def is_empty(self, nothing_fits: Callable[[list[Schema]], bool]) -> bool:
        """Whether its bounds, or an item or property that it must have, rule out every value."""
        match self.type:
            case "integer" | "number":
                (low, excludes_low), (high, excludes_high) = self.lower, self.upper
                return (
                    low > high
                    or (low == high and (excludes_low or excludes_high))
                    or self.integers() == range(0)
                )
            case "string":
                least, most = self.sizes("Length")
                return least > most
            case "array":
                least, most = self.sizes("Items")
                needed = range(min(least, self.prefix_length + 1))
                return least > most or any(nothing_fits(self.item_schemas(index)) for index in needed)
        least, most = self.sizes("Properties")
        needs = [self.property_schemas(name) for name in self.required]
        needs.sort(key=lambda schemas: not has_enum(schemas))  # a tag settles it soonest
        return max(least, len(needs)) > most or any(map(nothing_fits, needs))


def has_enum(schemas: list[Schema]) -> bool:
    return any(
        isinstance(schema, dict) and ("enum" in schema or has_enum(schema.get("allOf", [])))
        for schema in schemas
    )


def shapes_of(parts: tuple[Json, ...]) -> Iterator[Shape]:
    """One for each type that all the parts allow."""
    types = [name for name in TYPES if all(name in part.get("type", TYPES) for part in parts)]
    for name in types:
        if name != "integer" or "number" not in types:
            yield Shape(name, (*parts, {"type": [name, "integer"] if name == "number" else [name]}))
