"""The settings of the HTTP server."""

import re
from dataclasses import dataclass, field

from livepath.config.checks import check_range, spellings
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

LONGEST_TIMEOUT = 86_400
_PERIODS = (
    "header_timeout",
    "body_timeout",
    "write_timeout",
    "idle_timeout",
    "heartbeat_interval",
    "stall_timeout",
    "log_stats_interval",
)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    served_model_name: tuple[str, ...] = ()
    api_key: tuple[str, ...] = field(default=(), repr=False)
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    public_metrics: bool = False
    max_request_bytes: int = 32 << 20
    max_json_depth: int = 64
    max_request_sequences: int = 1024
    max_num_queued_reqs: int = 1024
    max_connections: int = 4096
    header_timeout: float = 10
    body_timeout: float = 30
    write_timeout: float = 30
    # Longer than clients and proxies keep a connection idle, so that it is never closed under a new request.
    idle_timeout: float = 75
    heartbeat_interval: float = 10
    stall_timeout: float = 300
    shutdown_timeout: float = 25
    enable_log_requests: bool = False
    disable_log_stats: bool = False
    log_stats_interval: float = 10
    enable_prompt_tokens_details: bool = True

    def __post_init__(self) -> None:
        check_range("port", self.port, 0, 65535)
        check_range("max_request_bytes", self.max_request_bytes, 1, 1 << 40)
        check_range("max_json_depth", self.max_json_depth, 8, 200)
        check_range("max_request_sequences", self.max_request_sequences, 1, 1 << 30)
        check_range("max_num_queued_reqs", self.max_num_queued_reqs, 1, 1 << 30)
        check_range("max_connections", self.max_connections, 4, 1 << 20)
        for name in _PERIODS:
            _check_seconds(name, getattr(self, name), 0.01)
        _check_seconds("shutdown_timeout", self.shutdown_timeout, 0)
        for key in self.api_key:
            check_secret(key, spellings("api_key"))
        for name, values in (("host", [self.host]), ("allowed_hosts", self.allowed_hosts)):
            if not all(value.strip() for value in values):
                raise SettingsError(
                    f"{spellings(name)} is blank. Was it taken from a variable that is not set?"
                )
        for origin in self.allowed_origins:
            if not re.fullmatch(r"\*|null|[a-zA-Z][\w+.-]*://[^/*\s]+/?", origin):
                raise SettingsError(
                    f"{spellings('allowed_origins')} takes * or origins such as http://localhost:3000; "
                    f"got {origin!r}"
                )

    def name_for(self, model: str) -> str:
        return self.served_model_name[0] if self.served_model_name else model


def _check_seconds(name: str, value: float, least: float) -> None:
    if not least <= value <= LONGEST_TIMEOUT:
        raise SettingsError(
            f"{spellings(name)} must be from {least} to {LONGEST_TIMEOUT} seconds; got {value!r}"
        )
