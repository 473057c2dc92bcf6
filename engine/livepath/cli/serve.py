"""`serve MODEL`, which is also `livepath serve MODEL`."""

import contextlib
import gc
import logging
from typing import Any

import click

from livepath.cli.command import Command
from livepath.cli.options import Count, engine_options
from livepath.config import EngineSettings, ServerSettings
from livepath.server.listener import bind, listen

_log = logging.getLogger(__name__)
_SECONDS_TO_DRAIN = 10


@click.command(cls=Command)
@click.argument("model")
@click.option("--host", default=ServerSettings.host, help="Address to listen on.")
@click.option("--port", type=int, default=ServerSettings.port, help="0 picks a free one.")
@click.option(
    "--served-model-name", multiple=True, help="The name that clients use; repeatable.  [default: MODEL]"
)
@click.option(
    "--max-request-bytes", type=Count(), default=ServerSettings.max_request_bytes, help="Largest body."
)
@engine_options
@click.version_option(package_name="livepath")
def serve(
    model: str,
    host: str,
    port: int,
    served_model_name: tuple[str, ...],
    max_request_bytes: int,
    **options: Any,
) -> None:
    """Serve MODEL on an OpenAI-compatible API.

    MODEL is a Hub name, a folder of safetensors, FILE.gguf, or org/repo:Q4_K_M.
    """
    server = ServerSettings(
        host=host, port=port, served_model_name=served_model_name, max_request_bytes=max_request_bytes
    )
    settings = EngineSettings(**options)
    with bind(server) as listener:
        gc.disable()  # what is made from here to the freeze lasts, so collecting would only take time
        import uvicorn

        from livepath.runtime.loading import load_engine
        from livepath.server.app import create_app

        name = served_model_name[0] if served_model_name else model
        engine = load_engine(model, settings, name)
        app = create_app(engine, model, server)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_DRAIN)
        gc.freeze()
        gc.enable()
        _log.info("Loaded %s: %s", model, engine.description)
        _log.info("Serving %s at %s", name, listen(listener, server))
        with contextlib.suppress(KeyboardInterrupt):  # uvicorn raises it again once it has shut down
            uvicorn.Server(config).run([listener])
