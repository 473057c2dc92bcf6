"""The settings of `serve --replicas`."""

import re
from dataclasses import MISSING, dataclass

from livepath.config.fields import Settings, setting, spellings
from livepath.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class ReplicaSettings(Settings):
    heading = "Replicas"

    replicas: int = setting(
        MISSING,
        "Number of copies of the model to run on Ray Serve.",
        bounds=(1, 1024),
        aliases=("--data-parallel-size", "-dp"),
    )
    ray_address: str | None = setting(
        None,
        "Head of the Ray cluster to run them on, or auto.",
        shown_default="a local Ray",
        metavar="HOST:PORT",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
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
