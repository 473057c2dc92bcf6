"""Reading the small text files that come with a model."""

import json
from pathlib import Path
from typing import Any

from livepath.errors import ModelError


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM, and with any line endings."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not Unicode text (byte {error.start}); save it as UTF-8") from error


def read_object(path: Path) -> dict[str, Any]:
    """The JSON object in a file, or an empty one if there is no such file."""
    if not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return value
