"""Rewrites a JSON schema as one that llguidance enforces, and whose values all fit the original."""

import math

from livepath.structured.probing import matches_only
from livepath.structured.schema_reader import Json, Schema, read_schema
from livepath.structured.shapes import Listed, Shape
from livepath.structured.solver import Key, Solver

_UNSUPPORTED = {"array": ("uniqueItems", "contains", "unevaluatedItems"), "object": ("propertyNames",)}


def enforceable_schema(document: Json, is_lenient: bool) -> Json:
    """With `is_lenient`, what cannot be enforced is left out instead of being refused."""
    try:
        return _Writer(*read_schema(document, is_lenient=False), is_lenient).document()
    except ValueError:
        if not is_lenient:
            raise
        return _Writer(*read_schema(document, is_lenient=True), is_lenient).document()


class _Writer:
    def __init__(self, root: Schema, definitions: dict[str, Schema], is_lenient: bool) -> None:
        self._root = root
        self._solver = Solver(definitions)
        self._is_lenient = is_lenient
        self._names: dict[Key, str] = {}
        self._defined: list[list[Shape | Listed]] = []

    def document(self) -> Json:
        root = self._schema([self._root])
        if root is False:
            raise ValueError(
                "Unsatisfiable schema: no value fits it. A value must fit exactly one branch of a oneOf."
            )
        # Writing one definition may add others.
        definitions = {str(name): self._choice(solutions) for name, solutions in enumerate(self._defined)}
        return ({} if root is True else root) | {"$defs": definitions}

    def _schema(self, schemas: list[Schema]) -> Schema:
        key = self._solver.key(schemas)
        if set(key) <= {id(True)}:
            return True
        if not (solutions := self._solver.solutions(schemas)):
            return False
        if all(isinstance(each, Shape) and each.type not in ("object", "array") for each in solutions):
            return self._choice(solutions)
        if key not in self._names:  # it may be recursive, or be used many times
            self._names[key] = str(len(self._defined))
            self._defined.append(solutions)
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def _choice(self, solutions: list[Shape | Listed]) -> Json:
        branches = [self._shape(each) for each in solutions if isinstance(each, Shape)]
        if values := [value for each in solutions if isinstance(each, Listed) for value in each.values]:
            branches.append({"enum": values})
        return branches[0] if len(branches) == 1 else {"anyOf": branches}

    def _shape(self, shape: Shape) -> Json:
        for keyword in _UNSUPPORTED.get(shape.type, ()):
            if shape.each(keyword) and not self._is_lenient:
                raise ValueError(f"{keyword} is not supported")
        match shape.type:
            case "object":
                written = self._object(shape) | _sizes(shape, "Properties")
            case "array":
                *prefix, rest = (self._schema(shape.item_schemas(i)) for i in range(shape.prefix_length + 1))
                written = {"prefixItems": prefix, "items": rest} | _sizes(shape, "Items")
            case "string":
                written = _sizes(shape, "Length") | _all_of(shape, "pattern", "format")
            case _:
                written = _bounds(shape) | _all_of(shape, "multipleOf")
        return {"type": shape.type} | written

    def _object(self, shape: Shape) -> Json:
        patterns = {}
        for pattern in dict.fromkeys(pattern for each in shape.each("patternProperties") for pattern in each):
            # llguidance refuses patterns that overlap, so a key that matches this one matches no other.
            schemas = [
                part.get("patternProperties", {}).get(pattern, part.get("additionalProperties", True))
                for part in shape.parts
            ]
            # It also runs into a dead end at a pattern that matches only listed properties.
            if not matches_only(pattern, shape.names):
                patterns[pattern] = self._schema(schemas)
        return {
            "properties": {name: self._schema(shape.property_schemas(name)) for name in shape.names},
            "required": shape.required,
            "patternProperties": patterns,
            "additionalProperties": self._schema(shape.each("additionalProperties")),
        }


def _sizes(shape: Shape, noun: str) -> Json:
    least, most = shape.sizes(noun)
    return ({f"min{noun}": least} if least else {}) | ({} if math.isinf(most) else {f"max{noun}": int(most)})


def _bounds(shape: Shape) -> Json:
    return {
        f"exclusive{keyword.title()}" if is_excluded else keyword: value
        for keyword, (value, is_excluded) in (("minimum", shape.lower), ("maximum", shape.upper))
        if not math.isinf(value)
    }


def _all_of(shape: Shape, *keywords: str) -> Json:
    parts = [{keyword: value} for keyword in keywords for value in dict.fromkeys(shape.each(keyword))]
    return {"allOf": parts} if len(parts) > 1 else parts[0] if parts else {}
