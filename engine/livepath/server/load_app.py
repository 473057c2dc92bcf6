"""From the models' names to the app that serves them."""

import logging
from collections.abc import Sequence

import torch
from fastapi import FastAPI

from livepath.config import ListedModel, ServerSettings, SpeechSettings
from livepath.errors import ModelError
from livepath.machine import in_units, return_freed_memory
from livepath.server.app import create_app
from livepath.server.memory_budget import total_budget
from livepath.server.registry import Registry
from livepath.server.served_model import ServedModel
from livepath.server.speech import SpeechWorker

_log = logging.getLogger(__name__)


def load_app(
    models: Sequence[ListedModel],
    speech_model: str | None,
    music: SpeechSettings,
    server: ServerSettings,
    key_digests: tuple[str, ...] = (),
) -> FastAPI:
    """A replica's own keys change at each start, so `key_digests` then stand for its users' keys."""
    # First, so that the KV cache is sized from the memory that it leaves.
    aliases = () if models else server.served_model_name
    speech = SpeechWorker(speech_model, aliases, music, server) if speech_model else None
    if speech:
        _log.info("Loaded %s: %s", speech_model, speech.description)
    served = [ServedModel(model, server, key_digests or server.api_key or ("",)) for model in models]
    budget = None
    if server.loads_on_demand(len(models)):
        if models[0].settings.device == "auto" and torch.cuda.is_available():
            _log.warning("The CUDA device is left unused, because several models share only the CPU.")
        budget = total_budget(server, models[0].settings)
        _describe(served, budget)
    elif served:
        served[0].loaded = served[0].load()
    return create_app(Registry(served, server, budget), server, speech)


def _describe(models: Sequence[ServedModel], budget: int) -> None:
    """A model that cannot be used is left out of service. If none can, the server does not start."""
    _log.info("The models share %s of memory, and each loads on first use.", in_units(budget))
    for model in models:
        try:
            model.describe(budget)
        except Exception as error:
            model.fail(error)
        else:
            _log.info("%s takes up to %s.", model.name, in_units(model.size))
    if all(model.failure for model in models):
        raise ModelError("None of the models can be loaded.")
    return_freed_memory()
