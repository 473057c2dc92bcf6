"""JSON for other programs: the same bytes for the same tree."""

import json
from typing import Any


def fields_of(entry: Any) -> dict[str, Any]:
    return {name: getattr(entry, name) for name in entry.__slots__}


_ENCODER = json.JSONEncoder(default=fields_of)


def render_json(fields: dict[str, Any]) -> str:
    """One list item to a line, which keeps a large report quick to write and easy to diff."""
    parts = []
    for key, value in {"schema": 1, **fields}.items():
        if isinstance(value, list) and value:
            parts.append(f' "{key}": [\n  ' + ",\n  ".join(map(_ENCODER.encode, value)) + "\n ]")
        else:
            parts.append(f' "{key}": {_ENCODER.encode(value)}')
    return "{\n" + ",\n".join(parts) + "\n}\n"
