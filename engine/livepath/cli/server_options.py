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
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

_log = logging.getLogger(__name__)
_JSON_LIST = re.compile(r'\s*\[\s*["\]]')


def _key_of_environment() -> list[str]:
    if (key := os.environ.get("VLLM_API_KEY")) is None:
        return []
    try:
        check_secret(key.strip(), "VLLM_API_KEY")
    except SettingsError as error:
        raise click.ClickException(f"{error} To serve without a key, unset it.") from error
    return [key.strip()]


def _unpacked(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    """vLLM takes these as one JSON list."""
    try:
        lists = [json.loads(value) if _JSON_LIST.match(value) else [value] for value in values]
    except ValueError as error:
        raise click.BadParameter(f"it is not a JSON list: {error}") from error
    return tuple(str(entry) for entries in lists for entry in entries)


def _setting(flag: str, kind: Any, meaning: str) -> Callable[[Handler], Handler]:
    name = flag.removeprefix("--")
    default = getattr(ServerSettings, name.replace("-", "_"))
    return click.option(
        f"{flag}/--no-{name}" if kind is bool else flag, type=kind, default=default, help=meaning
    )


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
    _setting("--max-request-bytes", Count(), "Largest request."),
    _setting("--max-json-depth", int, "Deepest nesting in a request."),
    _setting("--max-request-sequences", Count(), "Most prompts times n in a request."),
    _setting("--enable-prompt-tokens-details", bool, "Report how much of each prompt was cached."),
)
_HTTP_OPTIONS = (
    _setting("--host", str, "Address to listen on."),
    _setting("--port", int, "0 picks a free one."),
    click.option(
        "--api-key",
        multiple=True,
        metavar="KEY...",
        default=_key_of_environment,
        show_default="$VLLM_API_KEY",
        help="Require one of these keys on every route but /health.",
    ),
    _setting("--public-metrics", bool, "Serve /metrics without a key."),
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
    _setting(
        "--max-num-queued-reqs", Count(), "With this many sequences running or waiting, a request gets 503."
    ),
    _setting("--max-connections", Count(), "Most open connections; fewer if ulimit -n allows fewer."),
    _setting("--header-timeout", float, "Seconds that a client has to send a request's headers."),
    _setting("--body-timeout", float, "Seconds that a body may pause, or fall behind 1 KiB a second."),
    _setting("--write-timeout", float, "Seconds that a client may leave its answer unread."),
    _setting("--idle-timeout", float, "Seconds that a connection stays open between requests."),
    _setting("--heartbeat-interval", float, "Seconds of silence before a stream gets a heartbeat."),
    _setting("--stall-timeout", float, "Seconds in one step before /health gives 503."),
    _setting("--shutdown-timeout", float, "Seconds that requests get to finish after SIGTERM."),
    _setting("--enable-log-requests", bool, "Log a line for each request, without its text."),
    _setting("--disable-log-stats", bool, "Log neither throughput nor long prefills."),
    _setting("--log-stats-interval", float, "Seconds between lines of throughput, while there is work."),
    _ignored("--disable-log-requests/--no-disable-log-requests", "use --enable-log-requests to log them"),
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
