"""JSON in and out: a client's is checked before it is parsed, and ours is written compactly."""

import json
from typing import Any

import numpy as np

from livepath.errors import RequestError
from livepath.server.errors import HttpError

Json = dict[str, Any]
NDJSON = "application/x-ndjson"

# A few bytes of JSON become a whole Python object, so a body's size alone would allow gigabytes.
_MAX_CONTAINERS = 100_000
_MAX_VALUES = 2_000_000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))

# ASCII escapes can carry any text that a client sent, lone surrogates included.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def data_frame(body: Json) -> str:
    return f"data: {to_json(body)}\n\n"


def event_frame(body: Json) -> str:
    return f"event: {body['type']}\ndata: {to_json(body)}\n\n"


def json_line(body: Json) -> str:
    return f"{to_json(body)}\n"


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise HttpError(413, f"The {what} is over the limit of {limit} bytes (--max-request-bytes).")


def parse_object(data: bytes, max_depth: int, what: str = "body") -> Json:
    try:
        text = data.decode(json.detect_encoding(data))
        _check_structure(text.encode(), max_depth, what)
        value = json.loads(text)
    except RequestError:
        raise
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise RequestError(f"The {what} is not valid JSON: {problem} at character {error.pos}.") from error
    except UnicodeError as error:
        raise RequestError(f"The {what} is not valid UTF-8.") from error
    except ValueError as error:
        raise RequestError(f"The {what} has an integer with too many digits.") from error
    if not isinstance(value, dict):
        raise RequestError(f"The {what} must be a JSON object.")
    return value


def is_finite(value: object) -> bool:
    try:
        to_json(value)
    except ValueError:
        return False
    return True


def _check_structure(data: bytes, max_depth: int, what: str) -> None:
    """Counts the brackets and commas that are outside strings."""
    kept = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    marks = np.frombuffer(kept, np.uint8)
    marks = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    opens = (marks == ord("[")) | (marks == ord("{"))
    closes = (marks == ord("]")) | (marks == ord("}"))
    changes = opens[opens | closes][: 2 * _MAX_CONTAINERS] * 2 - 1
    if changes.cumsum().max(initial=0) > max_depth:
        raise RequestError(f"The {what} is nested more than {max_depth} levels deep (--max-json-depth).")
    if np.count_nonzero(opens) > _MAX_CONTAINERS:
        raise RequestError(f"The {what} has more than {_MAX_CONTAINERS:,} lists and objects.")
    if np.count_nonzero(marks == ord(",")) >= _MAX_VALUES:
        raise RequestError(f"The {what} has more than {_MAX_VALUES:,} values.")
