"""The messages between the proxy, the supervisor and the replicas."""

import hashlib
from dataclasses import dataclass, field

from livepath.config import EngineSettings, ReplicaSettings, ServerSettings, SpeechSettings


def replica_key(secret: str, caller: int) -> str:
    """The internal key that the proxy sends in place of a user's, so that prefix caches stay separate."""
    return f"{secret}-{caller}"


def key_digest(api_key: str) -> str:
    """Names a user's key in the prompt cache. Ray stores it, so the hash is a slow one."""
    return hashlib.pbkdf2_hmac("sha256", api_key.encode(), b"livepath prompt cache", 200_000).hex()


@dataclass(frozen=True, kw_only=True)
class DeploymentSpec:
    """What to deploy."""

    model: str | None
    speech_model: str | None
    engine: EngineSettings
    speech: SpeechSettings
    server: ServerSettings
    scale: ReplicaSettings
    gpus: int  # for each replica
    folder: str  # where relative paths start
    home: str | None  # the user's HOME, where a local Ray runs with another
    secret: str = field(repr=False)  # the base of the internal keys
    key_digests: tuple[str, ...] = field(default=(), repr=False)  # only with a prompt cache on disk


@dataclass(frozen=True, kw_only=True)
class ReplicaStatus:
    """A replica's state. With neither a port nor a failure, it is loading."""

    name: str  # a replacement has the same rank, and another name
    rank: int
    pid: int
    host: str
    port: int | None = None
    failure: str | None = None
    log: tuple[tuple[int, str], ...] = ()  # levels and lines, since its last report


@dataclass(frozen=True)
class StatusReport:
    """The replicas that answered. If it is complete, any other is gone; if not, it may only be slow."""

    replicas: list[ReplicaStatus]
    is_complete: bool
