"""What the engine needs to know about a JSON schema. Compiling one is llguidance's job."""

from collections.abc import Iterator, Mapping
from typing import Any

_TYPE_NAMES: dict[type, set[str]] = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
_BRANCHES = ("anyOf", "oneOf", "allOf")
_HOLDS_SCHEMAS = (*_BRANCHES, "items", "prefixItems", "additionalProperties")
_NAMES_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_ALLOWS_OTHERS = {"additionalProperties", "patternProperties", "minProperties"}


def type_names(value: object) -> set[str]:
    return _TYPE_NAMES.get(type(value), set())


def parameter_types(parameters: Mapping[str, Any], name: str) -> set[str]:
    """The JSON types that a tool's parameter may have. Empty if its schema does not say."""
    types: set[str] = set()
    for owner in _alternatives(parameters, parameters):
        properties = owner.get("properties")
        for schema in _alternatives(
            properties.get(name) if isinstance(properties, Mapping) else None, parameters
        ):
            types.update(kind for kind in _listed(schema.get("type")) if isinstance(kind, str))
            for value in [schema["const"]] if "const" in schema else _listed(schema.get("enum", [])):
                types |= type_names(value)
    return types


def _alternatives(schema: object, root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The schema, and every one that it refers or branches to."""
    waiting, seen = [schema], set()
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, Mapping) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting += [branch for key in _BRANCHES for branch in _listed(schema.get(key))]
            waiting.append(_referent(schema.get("$ref"), root))


def _referent(reference: object, root: object) -> object:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    for step in reference.split("/")[1:]:
        root = root.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(root, Mapping) else None
    return root


def close_objects(schema: dict[str, Any], always: bool) -> None:
    """Keeps each object to the properties that it lists, unless it allows others in so many words.

    Left open, a model invents properties until its tokens run out. Unless `always` is set, a schema that
    combines several descriptions of one object stays as it is, because closing each would change its meaning.
    """
    parts = list(_parts(schema))
    if always or not any(_combines(part) for part in parts):
        for part in parts:
            listed = part.get("properties")
            if isinstance(listed, dict) and listed and not _ALLOWS_OTHERS & part.keys():
                required = _listed(part.get("required", []))
                if all(isinstance(name, str) and name in listed for name in required):
                    part["additionalProperties"] = False


def _combines(part: dict[str, Any]) -> bool:
    describes_object = part.keys() & {"properties", "required", "minProperties"}
    overlaps = "oneOf" in part and not part.keys() & {"discriminator"}
    return bool("allOf" in part or overlaps or (describes_object and part.keys() & {"$ref", *_BRANCHES}))


def _parts(schema: object) -> Iterator[dict[str, Any]]:
    waiting = [schema]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting += [inner for key in _HOLDS_SCHEMAS for inner in _listed(part.get(key))]
            named = [part[key] for key in _NAMES_SCHEMAS if isinstance(part.get(key), dict)]
            waiting += [inner for schemas in named for inner in schemas.values()]


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
