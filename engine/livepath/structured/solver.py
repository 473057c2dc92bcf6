"""Turns a combination of schemas into a plain choice between shapes.

llguidance cannot enforce `not`, refuses a `oneOf` unless it is obviously an `anyOf`, and needs all that is
said of an object in one place before that object can be closed. So the schema is multiplied out into cases. A
value is in a case if it fits all of its parts and none of its excluded schemas, such as the other branches of
a `oneOf`. Listed values are simply validated. Any other shape is narrowed until no value of it fits an
excluded schema: often none does to begin with, and otherwise there is a new shape for each way to break it.

Every value of the result fits the schema. The reverse does not hold, since objects are closed and some ways
cannot be written. A shape that is left with only such ways is refused.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from math import prod
from typing import TYPE_CHECKING, Any

from livepath.structured.probing import patterns_conflict
from livepath.structured.schema_reader import Json, Schema
from livepath.structured.shapes import Listed, Shape, has_enum, shapes_of
from livepath.structured.violations import violations

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MAX_CASES = 4096
_MAX_LISTED_INTEGERS = 1000
_FEW_VALUES: dict[str, list[object]] = {"null": [None], "boolean": [True, False]}

Key = tuple[int, ...]


class Unenforceable(ValueError):
    pass


@dataclass(frozen=True)
class _Case:
    parts: tuple[Json, ...] = ()
    excluded: tuple[Schema, ...] = ()
    seals: tuple[Json, ...] = ()  # parts that stand for `unevaluatedProperties`, and may forbid too much

    @cached_property
    def as_object(self) -> Shape:
        return Shape("object", self.parts)


class Solver:
    """Expands schemas into disjunctive normal form. It caches them by identity, so they must outlive it."""

    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self._cases: dict[int, list[_Case] | None] = {}
        self._negations: dict[int, Json] = {}
        self._solutions: dict[Key, list[Shape | Listed]] = {}
        self._solving: set[Key] = set()
        self._impossible: dict[Key, bool] = {}

    def key(self, schemas: list[Schema]) -> Key:
        """A cache key that is the same for all references to the same definitions."""
        return tuple(dict.fromkeys(id(self._target(schema)) for schema in schemas))

    def solutions(self, schemas: list[Schema]) -> list[Shape | Listed]:
        """What to offer the model for a value that must fit all of these."""
        key = self.key(schemas)
        if key not in self._solutions:
            self._solving.add(key)
            try:
                self._solutions[key] = [each for case in self._all_of(schemas) for each in self._solve(case)]
            finally:
                self._solving.discard(key)
        return self._solutions[key]

    def _target(self, schema: Schema) -> Schema:
        if isinstance(schema, dict) and "$ref" in schema:
            return self._definitions[schema["$ref"].rpartition("/")[2]]
        return schema

    def _cases_of(self, schema: Schema) -> list[_Case]:
        if id(schema) not in self._cases:
            self._cases[id(schema)] = None
            self._cases[id(schema)] = self._expand(schema)
        cases = self._cases[id(schema)]
        if cases is None:
            raise ValueError("a $ref leads back to itself, with no object or array in between")
        return cases

    def _expand(self, schema: Schema) -> list[_Case]:
        if isinstance(schema, bool):
            return [_Case()] if schema else []
        if "$ref" in schema:
            return self._cases_of(self._target(schema))
        if "not" in schema:
            return [_Case(excluded=(schema["not"],))]
        if "anyOf" in schema:
            return [case for branch in schema["anyOf"] for case in self._cases_of(branch)]
        if "unevaluatedProperties" in schema:
            return [_sealed(case, schema["unevaluatedProperties"]) for case in self._all_of(schema["allOf"])]
        return self._all_of(schema["allOf"]) if "allOf" in schema else [_Case((schema,))]

    def _all_of(self, schemas: list[Schema]) -> list[_Case]:
        factors = [self._cases_of(each) for each in {id(self._target(s)): s for s in schemas}.values()]
        if prod(map(len, factors)) > max([_MAX_CASES, *map(len, factors)]):
            raise ValueError(f"its alternatives have more than {_MAX_CASES:,} combinations")
        return [
            _Case(
                tuple(chain.from_iterable(case.parts for case in cases)),
                tuple(chain.from_iterable(case.excluded for case in cases)),
                tuple(chain.from_iterable(case.seals for case in cases)),
            )
            for cases in product(*factors)
        ]

    def _solve(self, case: _Case) -> Iterator[Shape | Listed]:
        parts = case.parts + case.seals
        keywords = {keyword for part in parts for keyword in part}
        if "enum" in keywords:
            yield from self._listed(self._enumerated(parts), case.excluded)
            return
        if "type" not in keywords and keywords & {"properties", "required"}:
            parts += ({"type": ["object"]},)  # which is what its author meant
        for shape in shapes_of(parts):
            integers = shape.integers()
            if shape.type in _FEW_VALUES:
                yield from self._listed(_FEW_VALUES[shape.type], case.excluded)
            elif case.excluded and integers and not integers[_MAX_LISTED_INTEGERS:]:
                values = (value for value in integers if all(self._fits(value, part) for part in parts))
                yield from self._listed(list(values), case.excluded)
            elif not _is_empty(shape, self._has_no_solution):
                shapes = [shape.closed()]
                for other in chain.from_iterable(map(self._cases_of, case.excluded)):
                    shapes = [narrower for wider in shapes for narrower in self._without(wider, other)]
                    if len(shapes) > _MAX_CASES:
                        raise Unenforceable("the branches of its oneOf, not or if overlap in too many ways")
                yield from shapes

    def _without(self, shape: Shape, other: _Case) -> list[Shape]:
        """Shapes within this one that have no value of the other case."""
        if shape.type == "object":
            # A large union has many pairs of branches, and a tag tells most of them apart at little cost.
            own, others = shape.tags, other.as_object.tags
            if any(
                name in own and name in others and own[name].isdisjoint(others[name])
                for name in shape.required
            ):
                return [shape]
        if self._is_impossible(shape.parts + other.parts):
            return [shape]
        if shape.type == "object" and (tag := self._tag_between(shape, other.as_object)):
            return [shape.narrowed({"required": tag})]
        shapes, is_complete = [], not (other.excluded or other.seals)
        for way in chain.from_iterable(violations(shape, part, self._negation) for part in other.parts):
            try:
                if way is None:
                    is_complete = False
                elif not _is_empty(shape.narrowed(way), self._has_no_solution):
                    shapes.append(shape.narrowed(way))
            except Unenforceable:
                is_complete = False
        if not shapes and not is_complete:
            excluded = json.dumps(other.parts, ensure_ascii=False)
            raise Unenforceable(
                f"oneOf, not or if needs a value of type {shape.type} that does not fit {excluded:.200}"
            )
        return shapes

    def _tag_between(self, shape: Shape, other: Shape) -> list[str]:
        """An optional property whose listed values tell two objects apart, as in Pydantic's unions."""
        for name in shape.names:
            own, others = shape.property_schemas(name), other.property_schemas(name)
            is_tag = has_enum(own) and has_enum(others) and self._nothing_fits(own + others)
            if is_tag and not self._has_no_solution(own):
                return [name]
        return []

    def _negation(self, schema: Schema) -> Schema:
        return self._negations.setdefault(id(self._target(schema)), {"not": schema})

    def _has_no_solution(self, schemas: list[Schema]) -> bool:
        return self.key(schemas) not in self._solving and not self.solutions(schemas)

    def _nothing_fits(self, schemas: list[Schema]) -> bool:
        """Unlike a lack of solutions, this proves that no value at all fits."""
        key = self.key(schemas)
        if key not in self._impossible:
            self._impossible[key] = False  # a recursive schema proves nothing about itself
            self._impossible[key] = all(self._is_impossible(case.parts) for case in self._all_of(schemas))
        return self._impossible[key]

    def _is_impossible(self, parts: tuple[Json, ...]) -> bool:
        if any("enum" in part for part in parts):
            return not self._enumerated(parts)
        return all(
            shape.type not in _FEW_VALUES and _is_empty(shape, self._nothing_fits)
            for shape in shapes_of(parts)
        )

    def _enumerated(self, parts: tuple[Json, ...]) -> list[object]:
        """The values of the shortest `enum` that fit all the parts."""
        listing = min((part for part in parts if "enum" in part), key=lambda part: len(part["enum"]))
        rest = [part for part in parts if part is not listing]
        rest.append({keyword: value for keyword, value in listing.items() if keyword != "enum"})
        return [value for value in listing["enum"] if all(self._fits(value, part) for part in rest)]

    def _listed(self, values: list[object], excluded: tuple[Schema, ...]) -> list[Listed]:
        kept = [value for value in values if not any(self._fits(value, other) for other in excluded)]
        return [Listed(kept)] if kept else []

    def _fits(self, value: Any, schema: Schema) -> bool:
        # These two cases are most of the calls, and much quicker than validating.
        if isinstance(schema, dict) and "enum" in schema and value not in schema["enum"]:
            return False
        if isinstance(value, str) and isinstance(schema, dict) and schema.keys() <= {"type", "enum"}:
            return "string" in schema.get("type", ["string"])
        return bool(self._validator.evolve(schema=schema).is_valid(value))

    @cached_property
    def _validator(self) -> "Validator":
        from jsonschema import Draft202012Validator

        return Draft202012Validator({"$defs": self._definitions})


def _is_empty(shape: Shape, nothing_fits: Callable[[list[Schema]], bool]) -> bool:
    patterns = shape.each("pattern") if shape.type == "string" else []
    return shape.is_empty(nothing_fits) or (len(set(patterns)) > 1 and patterns_conflict(patterns))


def _sealed(case: _Case, unevaluated: Schema) -> _Case:
    """Applies `unevaluatedProperties` to whatever the case's parts do not mention."""
    parts = case.parts + case.seals
    if any("additionalProperties" in part for part in parts):
        return case
    seal: Json = {
        keyword: {name: True for part in parts for name in part.get(keyword, ())}
        for keyword in ("properties", "patternProperties")
    }
    return _Case(case.parts, case.excluded, (*case.seals, seal | {"additionalProperties": unevaluated}))
