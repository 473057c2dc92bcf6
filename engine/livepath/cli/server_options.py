"""The flag for each server setting."""

import json
import logging
import os
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from livepath.cli.options import Count, Handler
from livepath.config import EngineSettings, ServerSettings

_log = logging.getLogger(__name__)
_JSON_LIST = re.compile(r'\s*\[\s*["\]]')


def _key_of_environment() -> list[str]:
    key = os.environ.get("VLLM_API_KEY", "").strip()
    return [key] if key else []


def _unpacked(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """vLLM takes these as one JSON list."""
    try:
        lists = [json.loads(value) if _JSON_LIST.match(value) else [value] for value in values]
    except ValueError as error:
        raise click.BadParameter(f"it is not a JSON list: {error}") from error
    return tuple(str(entry) for entries in lists for entry in entries)


def _switch(name: str, default: bool, meaning: str) -> Callable[[Handler], Handler]:
    return click.option(f"--{name}/--no-{name}", default=default, help=meaning)


def _ignored(flags: str, why: str, **kind: Any) -> Callable[[Handler], Handler]:
    """One of vLLM's flags that changes no answer here."""

    def warn(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if value:
            _log.warning("%s is ignored: %s.", param.opts[0], why)

    return click.option(flags, hidden=True, expose_value=False, callback=warn, **kind)


_REQUEST_OPTIONS = (
    click.option(
        "--served-model-name",
        multiple=True,
        metavar="NAME...",
        help="The names that requests may use.  [default: MODEL]",
    ),
    click.option(
        "--max-request-bytes", type=Count(), default=ServerSettings.max_request_bytes, help="Largest request."
    ),
    click.option(
        "--max-json-depth",
        type=int,
        default=ServerSettings.max_json_depth,
        help="Deepest nesting in a request.",
    ),
    click.option(
        "--max-request-sequences",
        type=Count(),
        default=ServerSettings.max_request_sequences,
        help="Most prompts times n in a request.",
    ),
    _switch(
        "enable-prompt-tokens-details",
        ServerSettings.enable_prompt_tokens_details,
        "Report how much of each prompt was cached.",
    ),
)
_HTTP_OPTIONS = (
    click.option("--host", default=ServerSettings.host, help="Address to listen on."),
    click.option("--port", type=int, default=ServerSettings.port, help="0 picks a free one."),
    click.option(
        "--api-key",
        multiple=True,
        metavar="KEY...",
        default=_key_of_environment,
        show_default="$VLLM_API_KEY",
        help="Require one of these keys on every route but /health.",
    ),
    _switch("public-metrics", ServerSettings.public_metrics, "Serve /metrics without a key."),
    click.option(
        "--allowed-origins",
        multiple=True,
        metavar="ORIGIN...",
        callback=_unpacked,
        help="Web pages that may call the server, or *.  [default: only its own]",
    ),
    click.option(
        "--allowed-hosts",
        multiple=True,
        metavar="NAME...",
        callback=_unpacked,
        help="More host names that the server answers to, such as a proxy's, or *.",
    ),
    click.option(
        "--max-num-queued-reqs",
        type=Count(),
        default=ServerSettings.max_num_queued_reqs,
        help="With this many sequences running or waiting, a request gets 503.",
    ),
    click.option(
        "--heartbeat-interval",
        type=float,
        default=ServerSettings.heartbeat_interval,
        help="Seconds of silence before a stream gets a heartbeat.",
    ),
    click.option(
        "--stall-timeout",
        type=float,
        default=ServerSettings.stall_timeout,
        help="Seconds in one step before /health gives 503.",
    ),
    click.option(
        "--shutdown-timeout",
        type=float,
        default=ServerSettings.shutdown_timeout,
        help="Seconds that requests get to finish after SIGTERM.",
    ),
    _switch("enable-log-requests", ServerSettings.enable_log_requests, "Log a line, with no text, for each."),
    _ignored("--disable-log-requests/--no-disable-log-requests", "use --enable-log-requests to log them"),
    _ignored("--disable-log-stats/--no-disable-log-stats", "statistics are only in /metrics"),
    _ignored("--disable-uvicorn-access-log/--no-disable-uvicorn-access-log", "there is no access log"),
    _ignored("--uvicorn-log-level", "uvicorn logs only warnings and errors"),
    _ignored("--enable-tokenizer-info-endpoint/--no-enable-tokenizer-info-endpoint", "it is always served"),
)


def request_options(handler: Handler) -> Handler:
    """The flags that also apply to a batch file. `VllmCommand` reads `--config` before click does."""
    config = click.option("--config", metavar="FILE", expose_value=False, help="A YAML file of flags.")
    for option in reversed((config, *_REQUEST_OPTIONS)):
        handler = option(handler)
    return handler


def http_options(handler: Handler) -> Handler:
    for option in reversed(_HTTP_OPTIONS):
        handler = option(handler)
    return handler


def split_settings(options: dict[str, Any]) -> tuple[ServerSettings, EngineSettings]:
    names = {field.name for field in fields(ServerSettings)}
    return (
        ServerSettings(**{name: value for name, value in options.items() if name in names}),
        EngineSettings(**{name: value for name, value in options.items() if name not in names}),
    )
