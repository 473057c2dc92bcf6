"""The settings of the HTTP server."""

import re
from dataclasses import dataclass, field

from livepath.config.checks import check_range, spellings
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

_DAY = 86_400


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
    heartbeat_interval: float = 10
    stall_timeout: float = 300
    shutdown_timeout: float = 25
    enable_log_requests: bool = False
    enable_prompt_tokens_details: bool = True

    def __post_init__(self) -> None:
        check_range("port", self.port, 0, 65535)
        check_range("max_request_bytes", self.max_request_bytes, 1, 1 << 40)
        check_range("max_json_depth", self.max_json_depth, 8, 200)
        check_range("max_request_sequences", self.max_request_sequences, 1, 1 << 30)
        check_range("max_num_queued_reqs", self.max_num_queued_reqs, 1, 1 << 30)
        _check_seconds("heartbeat_interval", self.heartbeat_interval, 0.01)
        _check_seconds("stall_timeout", self.stall_timeout, 0.01)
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
    if not least <= value <= _DAY:
        raise SettingsError(f"{spellings(name)} must be from {least} to {_DAY} seconds; got {value!r}")
