"""Ollama's routes that describe models: `/api/tags`, `ps`, `show` and `pull`. None of them loads one."""

import hashlib
import time

from livepath.server.dialects.base import Body
from livepath.server.dialects.ollama import timestamp
from livepath.server.dialects.synonyms import Fields
from livepath.server.errors import HttpError
from livepath.server.registry import Registry
from livepath.server.served_model import ServedModel
from livepath.server.wire import Json

# The release of Ollama whose API this follows. Clients refuse a server that names an old one.
OLLAMA_VERSION = "0.12.11"
FIXED_LIST = "This server's models are those that it was started with. To change them, restart it."
_NEVER = 100 * 365 * 86_400


class NamedBody(Body):
    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        fields.data["model"] = fields.data.get("model") or fields.data.get("name")


def tags(registry: Registry) -> Json:
    return {"models": [_entry(model, name) for model in registry.models for name in model.names.cards]}


def running(registry: Registry) -> Json:
    return {
        "models": [_entry(model, model.name) | _residence(model) for model in registry.models if model.loaded]
    }


def show(registry: Registry, body: NamedBody) -> Json:
    model = registry.find(body.model, None)
    if (info := model.info) is None:
        raise HttpError(500, model.failure or "", "model", "model_load_failed")
    entry = _entry(model, model.names.resolve(body.model))
    return {
        "details": entry["details"],
        "modified_at": entry["modified_at"],
        **dict.fromkeys(("license", "modelfile", "parameters"), ""),
        "template": info.chat_template or "",
        "capabilities": info.capabilities,
        "model_info": {
            "general.architecture": info.architecture,
            "general.basename": entry["name"],
            "general.parameter_count": info.parameters,
            f"{info.architecture}.context_length": info.context,
            f"{info.architecture}.embedding_length": info.hidden_size,
            f"{info.architecture}.vocab_size": info.vocab_size,
        },
    }


def pull(registry: Registry, body: NamedBody) -> Json:
    """Scripts pull a model before they use it. A listed one is here already, and no other is fetched."""
    registry.find(body.model, None)
    return {"status": "success"}


def _entry(model: ServedModel, name: str) -> Json:
    info, card = model.info, model.names.cards[name]
    details = info and {
        "parent_model": card.get("parent") or "",
        "format": info.file_format,
        "family": info.architecture,
        "families": [info.architecture],
        "parameter_size": _rounded(info.parameters),
        "quantization_level": info.weight_type,
    }
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(card["created"]),
        "size": info.weight_bytes if info else 0,
        "digest": hashlib.sha256(name.encode(errors="replace")).hexdigest(),
        "details": details or {},
    }


def _residence(model: ServedModel) -> Json:
    assert model.info
    return {
        "size": model.size or model.info.weight_bytes,
        "size_vram": model.info.weight_bytes if model.info.is_on_gpu else 0,
        "expires_at": timestamp(time.time() + min(_NEVER, model.keep_alive, model.seconds_left)),
        "context_length": model.info.context,
    }


def _rounded(parameters: int) -> str:
    scale, unit = next((each for each in ((1e9, "B"), (1e6, "M")) if parameters >= each[0]), (1e3, "K"))
    return f"{parameters / scale:.1f}{unit}"
