"""What the front, the keeper and the replicas tell one another."""

from dataclasses import dataclass, field

from livepath.config import EngineSettings, ReplicaSettings, ServerSettings, SpeechSettings


def replica_key(secret: str, caller: int) -> str:
    """What stands for a user's API key between the front and a replica, which keeps callers apart by it."""
    return f"{secret}-{caller}"


@dataclass(frozen=True, kw_only=True)
class Order:
    """What to deploy."""

    model: str | None
    speech_model: str | None
    engine: EngineSettings
    speech: SpeechSettings
    server: ServerSettings
    scale: ReplicaSettings
    gpus: int  # for each replica
    folder: str  # where relative paths start
    home: str | None  # to put back, where Ray was given another
    secret: str = field(repr=False)  # what the keys that a replica takes are made from


@dataclass(frozen=True, kw_only=True)
class Report:
    """A replica's state. With neither a port nor a failure, it is loading."""

    name: str  # a replacement has the same rank, and another name
    rank: int
    pid: int
    host: str
    port: int | None = None
    failure: str | None = None
    log: tuple[tuple[int, str], ...] = ()  # levels and lines, since its last report


@dataclass(frozen=True)
class Roll:
    """The replicas that answered. If it is complete, any other is gone; if not, it may only be slow."""

    reports: list[Report]
    is_complete: bool
