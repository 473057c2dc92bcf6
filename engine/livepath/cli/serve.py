"""`serve MODEL`, which is also `livepath serve MODEL`."""

import logging
import os
from dataclasses import fields, replace
from typing import Any

import click

from livepath.cli.options import engine_options, speech_device_option
from livepath.cli.server_options import http_options, request_options, split_settings
from livepath.cli.vllm_command import VllmCommand
from livepath.config import EngineSettings, ReplicaSettings, ServerSettings, SpeechSettings
from livepath.parallel.node import run_node
from livepath.server.gc_freeze import gc_frozen
from livepath.server.listener import bind, listen
from livepath.server.loading import answering_503

_log = logging.getLogger(__name__)


@click.command(cls=VllmCommand)
@click.argument("model", required=False)
@click.option(
    "--speech-model", metavar="MODEL", help="A MiniMax-Music3 folder or Hub name, for /v1/audio/speech."
)
@speech_device_option
@click.option("--headless", is_flag=True, help="Run this node's tensor-parallel ranks, and no server.")
@click.option(
    "--replicas",
    "--data-parallel-size",
    "-dp",
    type=int,
    help="Run this many copies of the model on Ray Serve.",
)
@click.option(
    "--ray-address", metavar="HOST:PORT", help="Their Ray cluster, or auto.  [default: a local one]"
)
@http_options
@request_options
@engine_options
@click.version_option(package_name="livepath")
def serve(
    model: str | None, speech_model: str | None, speech_device: str, headless: bool, **options: Any
) -> None:
    """Serve MODEL on OpenAI's and Anthropic's APIs, with a chat page at /.

    MODEL is a Hub name, a folder of safetensors, FILE.gguf, or org/repo:Q4_K_M.
    With --speech-model it may be left out.
    """
    model, speech_model, first = _models(model, speech_model)
    scale = _replica_settings(options.pop("replicas"), options.pop("ray_address"))
    server, settings = split_settings(options)
    _check_layout(settings, scale, headless, has_text=model is not None)
    if headless:
        return run_node(first, settings)
    music = _speech_settings(speech_model, speech_device, options, is_alone=model is None)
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
            from livepath.server.assembly import load_app
            from livepath.server.running import DrainingServer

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


def _replica_settings(replicas: int | None, ray_address: str | None) -> ReplicaSettings | None:
    if replicas is None and ray_address is not None:
        raise click.UsageError("--ray-address needs --replicas.")
    return None if replicas is None else ReplicaSettings(replicas=replicas, ray_address=ray_address)


def _speech_settings(
    model: str | None, device: str, options: dict[str, Any], is_alone: bool
) -> SpeechSettings:
    shared = {field.name: options[field.name] for field in fields(SpeechSettings) if field.name in options}
    settings = SpeechSettings(speech_device=device, **shared)
    if not model and settings.torch_device():
        raise click.UsageError(f"--speech-device {device} needs a --speech-model.")
    return settings if is_alone else replace(settings, revision=None)
