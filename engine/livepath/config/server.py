"""The settings of the HTTP server. Each base class of `ServerSettings` is one group of `--help`."""

import re
from dataclasses import dataclass
from functools import partial

from livepath.config.fields import Settings, setting, spellings
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

LONGEST_TIMEOUT = 86_400
MOST_CONNECTIONS = 1 << 20
_seconds = partial(setting, bounds=(0.01, LONGEST_TIMEOUT), metavar="SECONDS")


@dataclass(frozen=True, kw_only=True)
class AccessSettings(Settings):
    heading = "Access"

    host: str = setting("127.0.0.1", "Address to listen on.", metavar="ADDRESS", common=True)
    port: int = setting(8000, "Port to listen on. 0 picks a free one.", bounds=(0, 65535), common=True)
    api_key: tuple[str, ...] = setting(
        (),
        "API keys, one of which every route but /health requires.",
        shown_default="$VLLM_API_KEY",
        metavar="KEY...",
        secret=True,
        common=True,
    )
    public_metrics: bool = setting(False, "Serve /metrics without an API key.")
    allowed_origins: tuple[str, ...] = setting(
        (), "Origins of other web pages that may call the server (CORS), or *.", metavar="ORIGIN..."
    )
    allowed_hosts: tuple[str, ...] = setting(
        (), "More host names that the server answers to, such as a proxy's, or *.", metavar="NAME..."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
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


@dataclass(frozen=True, kw_only=True)
class RequestSettings(Settings):
    """These apply to the requests of a batch file too."""

    heading = "API requests"

    served_model_name: tuple[str, ...] = setting(
        (), "Model names that requests may use.", shown_default="MODEL", metavar="NAME...", common=True
    )
    max_request_bytes: int = setting(
        32 << 20, "Largest request body, in bytes.", bounds=(1, 1 << 40), size=True
    )
    max_json_depth: int = setting(64, "Most levels of nesting in a request's JSON.", bounds=(8, 200))
    max_request_sequences: int = setting(
        1024, "Most sequences in one request: its prompts times n.", bounds=(1, 1 << 30), size=True
    )
    max_pooling_inputs: int = setting(
        2048, "Most texts in one request to embed, score or rerank.", bounds=(1, 1 << 30), size=True
    )
    enable_prompt_tokens_details: bool = setting(True, "Report each prompt's cached tokens in its usage.")

    def names_for(self, model: str) -> tuple[str, ...]:
        return self.served_model_name or (model,)


@dataclass(frozen=True, kw_only=True)
class BudgetSettings(Settings):
    heading = "Several models"

    memory_budget: int | None = setting(
        None,
        "Bytes that the loaded models and their caches may take together. Idle ones are unloaded to fit.",
        bounds=(1, 1 << 50),
        shown_default="80% of available memory",
        size=True,
    )

    def loads_on_demand(self, models: int) -> bool:
        """Otherwise the one model loads at the start, and stays."""
        return models > 1 or bool(models and self.memory_budget)


@dataclass(frozen=True, kw_only=True)
class ConnectionSettings(Settings):
    heading = "Connections and timeouts"

    max_num_queued_reqs: int = setting(
        1024, "Sequences running or waiting at which a new request gets 503.", bounds=(1, 1 << 30), size=True
    )
    max_connections: int = setting(
        4096, "Most open connections. A lower ulimit -n reduces it.", bounds=(4, MOST_CONNECTIONS), size=True
    )
    header_timeout: float = _seconds(10, "Seconds that a client has to send a request's headers.")
    body_timeout: float = _seconds(30, "Seconds that a request body may pause, or lag behind 1 KiB a second.")
    write_timeout: float = _seconds(30, "Seconds that a client may leave its response unread.")
    # Longer than clients and proxies keep a connection idle, so that it is never closed under a new request.
    idle_timeout: float = _seconds(75, "Seconds that a connection stays open between requests.")
    heartbeat_interval: float = _seconds(10, "Seconds of silence before a stream gets a heartbeat.")
    stall_timeout: float = _seconds(300, "Seconds that one step may take before /health gives 503.")
    shutdown_timeout: float = _seconds(
        25, "Seconds that requests get to finish after SIGTERM.", bounds=(0, LONGEST_TIMEOUT)
    )


@dataclass(frozen=True, kw_only=True)
class LogSettings(Settings):
    heading = "Logging"

    enable_log_requests: bool = setting(False, "Log a line for each request, without its text.")
    disable_log_stats: bool = setting(False, "Do not log throughput or the progress of long prefills.")
    log_stats_interval: float = _seconds(10, "Seconds between log lines of throughput, while there is work.")


@dataclass(frozen=True, kw_only=True)
class ServerSettings(AccessSettings, RequestSettings, BudgetSettings, ConnectionSettings, LogSettings):
    pass
