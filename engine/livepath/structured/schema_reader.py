"""Reads a JSON schema of any draft into a small part of draft 2020-12, without changing what it accepts.

In the result, a schema is a boolean, a plain schema that describes a value directly, or just one of `$ref`,
`allOf`, `anyOf` and `not`. `oneOf`, `if` and dependencies are written with those. Only
`unevaluatedProperties` stands beside an `allOf`. Annotations are dropped, and every reference points into one
table of definitions.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

Json = dict[str, Any]
Schema = Json | bool

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_SCHEMA, _NUMBER = (dict, bool), (int, float)
# The keywords that constrain a value, and the types of their own values.
_KEYWORDS: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(["$ref", "pattern", "format"], str),
    **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems", "enum", "required"], list),
    **dict.fromkeys(["not", "if", "then", "else", "contains", "propertyNames"], _SCHEMA),
    **dict.fromkeys(["additionalProperties", "additionalItems"], _SCHEMA),
    **dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], _SCHEMA),
    **dict.fromkeys(["properties", "patternProperties"], dict),
    **dict.fromkeys(["dependencies", "dependentRequired", "dependentSchemas"], dict),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], _NUMBER),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], _NUMBER),
    **dict.fromkeys(["minProperties", "maxProperties", "minContains", "maxContains"], _NUMBER),
    "type": (str, list),
    "items": (dict, bool, list),
    "uniqueItems": bool,
    "const": object,
}
_REFUSED = ("$dynamicRef", "$recursiveRef")


def read_schema(document: Json, is_lenient: bool) -> tuple[Schema, dict[str, Schema]]:
    """The schema and its definitions. If `is_lenient`, it may accept more than the document does."""
    return _Reader(document, is_lenient).read()


class _Reader:
    def __init__(self, document: Json, is_lenient: bool) -> None:
        self._document = document
        self._is_lenient = is_lenient
        self._bases: dict[int, str] = {}  # by each schema's id, the URI that its references start from
        self._by_uri: dict[str, Json] = {"": document}
        self._names: dict[int, str] = {}
        self._targets: list[object] = []
        self._index(document, "")

    def read(self) -> tuple[Schema, dict[str, Schema]]:
        root = self._reference(self._document)
        # Reading one target may add others.
        return root, {self._names[id(target)]: self._schema(target) for target in self._targets}

    def _index(self, value: object, base: str) -> None:
        if isinstance(value, dict):
            if isinstance(value.get("$id"), str):
                uri = _absolute(value["$id"], base).removesuffix("#")
                self._by_uri.setdefault(uri, value)
                base = urldefrag(uri).url
            if isinstance(value.get("$anchor"), str):
                self._by_uri[f"{base}#{value['$anchor']}"] = value
            self._bases[id(value)] = base
        for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            self._index(inner, base)

    def _target(self, schema: Json) -> object:
        uri = _absolute(schema["$ref"], self._bases[id(schema)])
        address, fragment = urldefrag(uri)
        try:
            if fragment and not fragment.startswith("/"):
                return self._by_uri[uri]
            target: Any = self._by_uri[address]
            for step in unquote(fragment).split("/")[1:]:
                target = target[
                    int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
                ]
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"$ref names {schema['$ref']:.200}, which is not in this schema") from None
        return target

    def _reference(self, target: object) -> Json:
        if id(target) not in self._names:
            self._names[id(target)] = str(len(self._targets))
            self._targets.append(target)
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _schema(self, schema: object) -> Schema:
        if isinstance(schema, bool):
            return schema
        if not isinstance(schema, dict):
            raise ValueError(f"a schema must be an object or a boolean; got {schema!r:.80}")
        for keyword, value in list(schema.items()):
            if keyword in _REFUSED and not self._is_lenient:
                raise ValueError(f"{keyword} is not supported")
            if not isinstance(value, _KEYWORDS.get(keyword, object)):
                if value is not None and not self._is_lenient:
                    raise ValueError(f"{keyword} has the wrong type of value: {value!r:.80}")
                del schema[keyword]  # some clients write null for a keyword that is not set
        # Properties are written in the order of these steps.
        plain = self._plain(schema)
        place = "properties" if "properties" in schema else next(iter(schema), None)
        steps: list[Schema] = []
        for keyword in schema:
            if plain and keyword == place:
                steps.append(plain)
            steps += self._combined(schema, keyword)
        if "unevaluatedProperties" in schema:
            return {"allOf": steps, "unevaluatedProperties": self._schema(schema["unevaluatedProperties"])}
        return {"allOf": steps} if len(steps) > 1 else steps[0] if steps else True

    def _combined(self, schema: Json, keyword: str) -> Iterator[Schema]:
        """What a keyword that applies other schemas to the same value demands."""
        value = schema[keyword]
        match keyword:
            case "$ref":
                yield self._reference(self._target(schema))
            case "const" if "enum" in schema:
                yield {"enum": [value]}
            case "allOf":
                yield from map(self._schema, value)
            case "anyOf":
                yield {"anyOf": list(map(self._schema, value))}
            case "oneOf":
                branches = list(map(self._schema, value))
                others = [] if self._is_lenient else [{"not": branch} for branch in branches]
                yield {
                    "anyOf": [
                        {"allOf": [branch, *others[:index], *others[index + 1 :]]}
                        for index, branch in enumerate(branches)
                    ]
                }
            case "not" if not self._is_lenient:
                yield {"not": self._schema(value)}
            case "if" if schema.keys() & {"then", "else"} and not self._is_lenient:
                test, then, otherwise = (
                    self._schema(schema.get(key, True)) for key in ("if", "then", "else")
                )
                yield {"anyOf": [{"allOf": [test, then]}, {"allOf": [{"not": test}, otherwise]}]}
            case "dependencies" | "dependentRequired" | "dependentSchemas" if not self._is_lenient:
                for name, needs in value.items():
                    needed = self._schema({"required": needs} if isinstance(needs, list) else needs)
                    present = {"allOf": [{"type": ["object"], "required": [name]}, needed]}
                    yield {"anyOf": [{"not": {"type": ["object"], "required": [name]}}, present]}

    def _plain(self, schema: Json) -> Json:
        plain: Json = {}
        for keyword, value in schema.items():
            match keyword, value:
                case "const", _ if "enum" not in schema:
                    plain["enum"] = [value]
                case "type", _:
                    plain[keyword] = _types(value)
                case "properties" | "patternProperties", _:
                    plain[keyword] = {name: self._schema(inner) for name, inner in value.items()}
                case "prefixItems" | "items", list():
                    plain["prefixItems"] = list(map(self._schema, value))
                    if keyword == "items":  # a tuple of draft 7
                        plain["items"] = self._schema(schema.get("additionalItems", True))
                case "propertyNames", _ if value in (True, {}, {"type": "string"}):
                    pass
                case "items" | "additionalProperties" | "contains" | "propertyNames" | "unevaluatedItems", _:
                    plain[keyword] = self._schema(value)
                case "required", _ if not all(isinstance(name, str) for name in value):
                    raise ValueError(f"required must list names; got {value!r:.80}")
                case "minimum" | "maximum", _ if schema.get(f"exclusive{keyword.title()}") is True:  # draft 4
                    plain[f"exclusive{keyword.title()}"] = value
                case ("enum" | "required" | "pattern" | "format", _) | ("uniqueItems", True):
                    plain[keyword] = value
                case _ if _KEYWORDS.get(keyword) is _NUMBER and not isinstance(value, bool):
                    plain[keyword] = value
        return plain


def _absolute(reference: str, base: str) -> str:
    return base + reference if reference.startswith("#") else urljoin(base, reference)


def _types(given: str | list[object]) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if invalid := [name for name in names if name not in TYPES]:
        raise ValueError(f"Invalid type: {invalid[0]!r:.40}")
    return [name for name in TYPES if name in names or (name == "integer" and "number" in names)]
