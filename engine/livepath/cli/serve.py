"""`serve MODEL`, which is also `livepath serve MODEL`."""

import logging
import os
from dataclasses import replace
from typing import Any

import click

from livepath.cli.command import GroupedOption
from livepath.cli.imports import import_libraries
from livepath.cli.listing import listed_models
from livepath.cli.options import engine_options, ignored_options, options_for, settings_from_flags
from livepath.cli.vllm_command import VllmCommand, config_option
from livepath.config import (
    STORED_FORMATS,
    EngineSettings,
    ListedModel,
    ReplicaSettings,
    ServerSettings,
    SpeechSettings,
)
from livepath.config.ignored import IGNORED_BY_SERVER
from livepath.parallel.node import run_node
from livepath.server.gc_freeze import gc_frozen
from livepath.server.listener import bind, listen
from livepath.server.while_loading import answering_503

_log = logging.getLogger(__name__)


@click.command(cls=VllmCommand)
@click.argument("model", required=False)
@click.argument("more_models", nargs=-1, metavar="[MODEL]...")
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
def serve(
    model: str | None, more_models: tuple[str, ...], speech_model: str | None, headless: bool, **options: Any
) -> None:
    """Serve MODEL on OpenAI's, Anthropic's and Ollama's APIs, with a chat page at /.

    MODEL is a Hub name, a folder of safetensors, FILE.gguf, or org/repo:Q4_K_M.
    With --speech-model it may be left out. Several share the port, and each loads on first use.
    """
    sources, speech_model = _apart_from_music([] if model is None else [model, *more_models], speech_model)
    scale = _replica_settings(options)
    server = settings_from_flags(ServerSettings, options)
    models = listed_models(click.get_current_context(), sources, server, options)
    if not models and speech_model is None:
        raise click.UsageError("Missing argument 'MODEL'.")
    if server.loads_on_demand(len(models)) and (scale or headless):
        flag = "--replicas" if scale else "--headless"
        raise click.UsageError(f"{flag} cannot go with several models or --memory-budget.")
    settings = models[0].settings if models else settings_from_flags(EngineSettings, options)
    _check_layout(settings, scale, headless, has_text=bool(models))
    first = models[0].source if models else None
    if headless:
        return run_node(first or speech_model or "", settings)
    music = _speech_settings(speech_model, options, is_alone=not models)
    name = ", ".join(each.names[0] for each in models) or server.names_for(speech_model or "")[0]
    if scale:
        from livepath.replicas.serving import serve_replicas

        server = replace(server, served_model_name=models[0].names) if models else server
        serve_replicas(name, first, speech_model, settings, music, server, scale)
    else:
        _serve_alone(name, models, speech_model, music, server)


def _serve_alone(
    name: str,
    models: list[ListedModel],
    speech_model: str | None,
    music: SpeechSettings,
    server: ServerSettings,
) -> None:
    with bind(server) as listener:
        url = listen(listener, server)
        with answering_503(listener), gc_frozen():
            import_libraries("fastapi", "uvicorn")
            from livepath.server.draining import DrainingServer
            from livepath.server.load_app import load_app

            app = load_app(models, speech_model, music, server)
            http = DrainingServer(app, server)
        with http.capture_signals():  # from before the announcement, which is when a signal may come
            _log.info("Serving %s at %s", name, url)
            http.run([listener])
    if any(model.is_loading for model in app.state.registry.models):
        os._exit(0)  # a load cannot be interrupted, and torch aborts if Python shuts down around it


def _apart_from_music(sources: list[str], speech_model: str | None) -> tuple[list[str], str | None]:
    """A folder that holds the music model need not be given with --speech-model."""
    for source in () if speech_model else sources:
        if os.path.isdir(os.path.join(source, "rvq_depth_decoder")):
            return [other for other in sources if other != source], source
    return sources, speech_model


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
