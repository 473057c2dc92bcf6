"""The ways in which a value can break a plain schema, each written as a plain schema of its own."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from livepath.structured.schema_reader import Json, Schema
from livepath.structured.shapes import Shape

_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}
# For each type, the keywords whose opposite llguidance cannot enforce.
_NO_OPPOSITE = {
    "integer": {"multipleOf"},
    "number": {"multipleOf"},
    "string": {"pattern", "format"},
    "array": {"enum", "uniqueItems", "contains", "unevaluatedItems"},
    "object": {"enum", "minProperties", "maxProperties", "propertyNames"},
}

Negate = Callable[[Schema], Schema]


def violations(shape: Shape, part: Json, negate: Negate) -> Iterator[Json | None]:
    """The ways for a value of this shape to break the part. None stands for ways that cannot be written."""
    if part.keys() & _NO_OPPOSITE[shape.type] or shape.type not in part.get("type", [shape.type]):
        yield None
    other = Shape(shape.type, (part,))
    match shape.type:
        case "integer" | "number":
            yield from _of_number(part)
        case "string":
            yield from _of_size(other, "Length")
            if "enum" in part:
                yield {"pattern": _none_of([value for value in part["enum"] if isinstance(value, str)])}
        case "array":
            yield from _of_size(other, "Items")
            # Of the items after the prefixes, only the first is made to differ.
            for index in range(max(shape.prefix_length, other.prefix_length) + 1):
                for schema in other.item_schemas(index):
                    yield {"minItems": index + 1, "prefixItems": [*[True] * index, negate(schema)]}
        case "object":
            yield from _of_object(shape, other, negate)


def _of_number(part: Json) -> Iterator[Json]:
    yield from ({opposite: part[keyword]} for keyword, opposite in _OPPOSITES.items() if keyword in part)
    if "enum" in part:
        values = sorted({value for value in part["enum"] if type(value) in (int, float)})
        for low, high in pairwise([None, *values, None]):
            gap = {"exclusiveMinimum": low, "exclusiveMaximum": high}
            yield {keyword: value for keyword, value in gap.items() if value is not None}


def _of_size(other: Shape, noun: str) -> Iterator[Json]:
    if least := other.sizes(noun)[0]:
        yield {f"max{noun}": least - 1}
    yield from ({f"min{noun}": most + 1} for most in other.each(f"max{noun}"))


def _of_object(shape: Shape, other: Shape, negate: Negate) -> Iterator[Json | None]:
    yield from ({"properties": {name: False}} for name in other.required)
    for name in dict.fromkeys([*shape.names, *other.names]):
        own = shape.property_schemas(name)
        for schema in other.property_schemas(name):
            if not any(schema is known for known in own):
                yield {"required": [name], "properties": {name: negate(schema)}}
    limits_others = other.each("patternProperties") or other.each("additionalProperties") not in ([], [True])
    if limits_others and False not in shape.each("additionalProperties"):
        yield None


def _none_of(words: list[str]) -> str:
    """A pattern for every other string: one that stops short of these, or leaves them after a prefix."""
    following: dict[str, set[str]] = {"": set()}
    for word in words:
        for length in range(len(word) + 1):
            following.setdefault(word[:length], set()).update(word[length : length + 1])
    options = []
    for prefix, letters in following.items():
        other = f"[^{re.escape(''.join(sorted(letters)))}]" if letters else r"[\s\S]"
        options.append(rf"{re.escape(prefix)}({other}[\s\S]*){'' if prefix in words else '?'}")
    return f"^({'|'.join(options)})$"
