"""The fields with which Ollama's clients load and unload a model."""

import math
import re
from typing import Annotated

from pydantic import BeforeValidator, Field, PrivateAttr, WithJsonSchema

from livepath.server.dialects.base import Body
from livepath.server.wire import Json

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = rf"(\d{{1,20}}(?:\.\d{{0,20}})?|\.\d{{1,20}})({'|'.join(_UNITS)}|$)"
_FOREVER = 100 * 365 * 86_400


def _seconds(given: object) -> float:
    """Reads seconds, or a duration as Go writes it. A negative one has no end."""
    if isinstance(given, str) and len(given) < 100 and re.fullmatch(rf"[-+]?(?:{_PART})+", given):
        size = sum(float(number) * _UNITS.get(unit, 1) for number, unit in re.findall(_PART, given))
        given = -size if given.startswith("-") else size
    if isinstance(given, bool) or not isinstance(given, int | float):
        raise ValueError("it must be seconds, or a duration such as 10m or 1h30m")
    return given if 0 <= given < _FOREVER else math.inf


class KeepAliveFields(Body):
    keep_alive: (
        Annotated[float, BeforeValidator(_seconds), WithJsonSchema({"type": ["number", "string"]})] | None
    ) = Field(None, description="With several models: how long this one stays loaded once it is idle.")
    _load_seconds: float = PrivateAttr(0)

    def record_wait(self, seconds: float) -> None:
        """Notes how long the request waited for its model, which the reply reports."""
        self._load_seconds = seconds

    @property
    def load_seconds(self) -> float:
        return self._load_seconds

    def reply_if_empty(self) -> Json | None:
        """The reply, without its `model`, if the request only loads or unloads the model."""
        return None
