"""The types that a tool's schema gives its parameters, for formats that write values without quotes."""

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


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
