"""`serve MODEL`, which is also `livepath serve MODEL`."""

import gc
import logging
from typing import Any

import click

from livepath.cli.options import engine_options
from livepath.cli.server_options import http_options, request_options, split_settings
from livepath.cli.vllm_command import VllmCommand
from livepath.server.listener import bind, listen
from livepath.server.loading import answering_503

_log = logging.getLogger(__name__)


@click.command(cls=VllmCommand)
@click.argument("model")
@http_options
@request_options
@engine_options
@click.version_option(package_name="livepath")
def serve(model: str, **options: Any) -> None:
    """Serve MODEL on OpenAI's and Anthropic's APIs, with a chat page at /.

    MODEL is a Hub name, a folder of safetensors, FILE.gguf, or org/repo:Q4_K_M.
    """
    server, settings = split_settings(options)
    name = server.served_model_name[0] if server.served_model_name else model
    with bind(server) as listener:
        url = listen(listener, server)
        with answering_503(listener):
            gc.disable()  # what is made from here to the freeze lasts, so collecting would only take time
            from livepath.runtime.loading import load_engine
            from livepath.server.app import create_app
            from livepath.server.running import DrainingServer

            engine = load_engine(model, settings, name)
            http = DrainingServer(create_app(engine, model, server), server)
            gc.freeze()
            gc.enable()
        with http.capture_signals():  # from before the announcement, which is when a signal may come
            _log.info("Loaded %s: %s", model, engine.description)
            _log.info("Serving %s at %s", name, url)
            http.run([listener])
