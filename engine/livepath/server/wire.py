"""JSON in and out: a client's is checked before it is parsed, and ours is written compactly."""

import json
from typing import Any

import numpy as np

from livepath.errors import RequestError
from livepath.server.errors import HttpError

Json = dict[str, Any]

# Two bytes of `[]` become an object of over 50, so a body's size alone does not bound its memory.
_MOST_CONTAINERS = 1_000_000
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGES = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))

# ASCII escapes can carry any text that a client sent, lone surrogates included.
to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def data_frame(body: Json) -> str:
    return f"data: {to_json(body)}\n\n"


def event_frame(body: Json) -> str:
    return f"event: {body['type']}\ndata: {to_json(body)}\n\n"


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
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    is_quoted = np.logical_xor.accumulate(np.frombuffer(marks, np.uint8) == ord('"'))
    changes = np.frombuffer(marks.translate(_DEPTH_CHANGES), np.int8) * ~is_quoted
    changes = changes[changes != 0]
    if len(changes) > 2 * _MOST_CONTAINERS:
        raise RequestError(f"The {what} has more than {_MOST_CONTAINERS:,} lists and objects.")
    if changes.cumsum().max(initial=0) > max_depth:
        raise RequestError(f"The {what} is nested more than {max_depth} levels deep (--max-json-depth).")
