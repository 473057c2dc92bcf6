"""From the models' names to the app that serves them."""

import logging

from fastapi import FastAPI

from livepath.config import EngineSettings, ServerSettings, SpeechSettings
from livepath.runtime.loading import load_engine
from livepath.server.app import create_app
from livepath.server.speech import SpeechWorker

_log = logging.getLogger(__name__)


def load_app(
    model: str | None,
    speech_model: str | None,
    settings: EngineSettings,
    music: SpeechSettings,
    server: ServerSettings,
    key_digests: tuple[str, ...] = (),
) -> FastAPI:
    first = model or speech_model or ""
    # First, so that the KV cache is sized from the memory that it leaves.
    aliases = server.served_model_name if model is None else ()
    speech = SpeechWorker(speech_model, aliases, music, server) if speech_model else None
    engine = None if model is None else load_engine(model, settings, server.name_for(first))
    app = create_app(engine, first, server, speech, key_digests)
    for source, loaded in ((model, engine), (speech_model, speech)):
        if loaded:
            _log.info("Loaded %s: %s", source, loaded.description)
    if engine and (template := engine.processor.chat_template):
        _log.info(template.describe_formats())
    return app
