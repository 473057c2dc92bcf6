"""The settings of `serve --replicas`."""

import re
from dataclasses import dataclass

from livepath.config.checks import check_range, spellings
from livepath.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class ReplicaSettings:
    replicas: int
    ray_address: str | None = None

    def __post_init__(self) -> None:
        check_range("replicas", self.replicas, 1, 1024)
        if self.ray_address not in (None, "auto"):
            self.head()

    def head(self) -> tuple[str, int]:
        """The host and port in `ray_address`."""
        parts = re.fullmatch(r"(?:\[([\da-fA-F:]+)\]|([\w.-]+)):(\d{1,5})", self.ray_address or "")
        if not parts or not 0 < int(parts[3]) <= 65535:
            raise SettingsError(
                f"{spellings('ray_address')} must be auto, or the head's HOST:PORT as `ray start` prints it; "
                f"got {self.ray_address!r:.80}"
            )
        return parts[1] or parts[2], int(parts[3])
