"""`serve MODEL`, which is also `livepath serve MODEL`."""

import logging
import os
from typing import Any

import click

from livepath.cli.command import GroupedOption
from livepath.cli.imports import import_libraries
from livepath.cli.options import engine_options, ignored_options, options_for, settings_from_flags
from livepath.cli.vllm_command import VllmCommand, config_option
from livepath.config import STORED_FORMATS, EngineSettings, ReplicaSettings, ServerSettings, SpeechSettings
from livepath.config.ignored import IGNORED_BY_SERVER
from livepath.parallel.node import run_node
from livepath.server.gc_freeze import gc_frozen
from livepath.server.listener import bind, listen
from livepath.server.while_loading import answering_503

_log = logging.getLogger(__name__)


@click.command(cls=VllmCommand)
@click.argument("model", required=False)
@options_for(ServerSettings)
@ignored_options(IGNORED_BY_SERVER)
@engine_options
@click.option(
    "--headless",
    cls=GroupedOption,
    group="Tensor parallelism",
    is_flag=True,
    help="Run this node's ranks without a server.",
)
@options_for(ReplicaSettings)
@click.option(
    "--speech-model",
    cls=GroupedOption,
    group=SpeechSettings.heading,
    metavar="MODEL",
    help="MiniMax-Music3 folder or Hub name to serve at /v1/audio/speech.",
)
@options_for(SpeechSettings, "speech_device")
@config_option
@click.version_option(package_name="livepath")
def serve(model: str | None, speech_model: str | None, headless: bool, **options: Any) -> None:
    """Serve MODEL on OpenAI's and Anthropic's APIs, with a chat page at /.

    MODEL is a Hub name, a folder of safetensors, FILE.gguf, or org/repo:Q4_K_M.
    With --speech-model it may be left out.
    """
    model, speech_model, first = _models(model, speech_model)
    scale = _replica_settings(options)
    server, settings = (
        settings_from_flags(ServerSettings, options),
        settings_from_flags(EngineSettings, options),
    )
    _check_layout(settings, scale, headless, has_text=model is not None)
    if headless:
        return run_node(first, settings)
    music = _speech_settings(speech_model, options, is_alone=model is None)
    if scale:
        from livepath.replicas.serving import serve_replicas

        serve_replicas(server.name_for(first), model, speech_model, settings, music, server, scale)
    else:
        _serve_alone(server.name_for(first), model, speech_model, settings, music, server)


def _serve_alone(
    name: str,
    model: str | None,
    speech_model: str | None,
    settings: EngineSettings,
    music: SpeechSettings,
    server: ServerSettings,
) -> None:
    with bind(server) as listener:
        url = listen(listener, server)
        with answering_503(listener), gc_frozen():
            import_libraries("fastapi", "uvicorn")
            from livepath.server.draining import DrainingServer
            from livepath.server.load_app import load_app

            http = DrainingServer(load_app(model, speech_model, settings, music, server), server)
        with http.capture_signals():  # from before the announcement, which is when a signal may come
            _log.info("Serving %s at %s", name, url)
            http.run([listener])


def _models(model: str | None, speech_model: str | None) -> tuple[str | None, str | None, str]:
    """The language model, the music model, and the first of them that there is."""
    if model and not speech_model and os.path.isdir(os.path.join(model, "rvq_depth_decoder")):
        model, speech_model = None, model
    if (first := speech_model if model is None else model) is None:
        raise click.UsageError("Missing argument 'MODEL'.")
    return model, speech_model, first


def _check_layout(
    settings: EngineSettings, scale: ReplicaSettings | None, headless: bool, has_text: bool
) -> None:
    if settings.tensor_parallel_size > 1 and not has_text:
        raise click.UsageError("--tensor-parallel-size is for a language model, and not for music.")
    if scale and (headless or settings.nnodes > 1):
        raise click.UsageError("--replicas cannot go with --nnodes or --headless: each replica has one host.")


def _replica_settings(options: dict[str, Any]) -> ReplicaSettings | None:
    if options["replicas"] is None and options["ray_address"] is not None:
        raise click.UsageError("--ray-address needs --replicas.")
    return None if options["replicas"] is None else settings_from_flags(ReplicaSettings, options)


def _speech_settings(model: str | None, options: dict[str, Any], is_alone: bool) -> SpeechSettings:
    if not is_alone:  # these two then describe the language model's files
        stored = options["quantization"] in STORED_FORMATS
        options = options | {"revision": None, "quantization": None if stored else options["quantization"]}
    settings = settings_from_flags(SpeechSettings, options)
    if not model and settings.torch_device():
        raise click.UsageError(f"--speech-device {settings.speech_device} needs a --speech-model.")
    return settings
