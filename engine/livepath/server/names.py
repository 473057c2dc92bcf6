"""What requests may call a model, and how `/v1/models` describes it."""

import time
from collections.abc import Collection, Mapping

from livepath.errors import SettingsError
from livepath.server.errors import HttpError
from livepath.server.wire import Json


class Names:
    def __init__(self, root: str, names: tuple[str, ...], adapters: Mapping[str, str]) -> None:
        """`adapters` has the source of each LoRA adapter, by its name."""
        card = {
            "object": "model",
            "created": int(time.time()),
            "owned_by": "livepath",
            "root": root,
            "max_model_len": None,
        }
        self.cards: dict[str, Json] = {name: {"id": name} | card for name in names or (root,)}
        parent = next(iter(self.cards))
        for name, source in adapters.items():
            if name in self.cards:
                raise SettingsError(f"The model and one of its adapters are both called {name}.")
            self.cards[name] = {"id": name} | card | {"root": source, "parent": parent}

    def resolve(self, asked: str | None) -> str:
        return served_name(asked, self.cards)


def served_name(asked: str | None, names: Collection[str]) -> str:
    if asked and asked not in names:
        for name in (asked.removesuffix(":latest"), f"{asked}:latest"):  # Ollama's default tag is optional
            if name in names:
                return name
        message = f"The model {asked!r:.200} does not exist. This server has {', '.join(names)}."
        raise HttpError(404, message, "model", "model_not_found")
    return asked or next(iter(names))
