"""Everything about a model that the rest of the engine needs, apart from how it was stored."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from livepath.checkpoint.files import read_object, read_text
from livepath.checkpoint.source import Source, locate
from livepath.checkpoint.weights import Weights
from livepath.errors import ModelError

Schema = TypeVar("Schema", bound=BaseModel)


@dataclass(frozen=True)
class TokenizerFiles:
    definition: str
    chat_template: str | None
    special_tokens: dict[str, str]


class Checkpoint:
    def __init__(self, model: str, revision: str | None) -> None:
        self.name = model
        self._source: Source = locate(model, revision)
        folder = self._source.folder
        if not (folder / "config.json").exists():
            raise ModelError(f"{model} has no config.json, so it is not a model in Hugging Face format.")
        self.config = read_object(folder / "config.json")
        self.generation_config = read_object(folder / "generation_config.json")

    def config_as(self, schema: type[Schema]) -> Schema:
        """`config.json` as a family's own type. A null is the same as a missing key."""
        try:
            return schema.model_validate(
                {key: value for key, value in self.config.items() if value is not None}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            detail = f"{key}: {problem['msg']}" if key else problem["msg"].removeprefix("Value error, ")
            if key and problem["type"] != "missing":
                detail += f", not {problem['input']!r}"
            raise ModelError(f"Cannot use the config.json of {self.name}: {detail}") from error

    def end_token_ids(self) -> set[int]:
        """What either config calls the end: they often disagree, and a model may emit any of them."""
        listed = [config.get("eos_token_id") for config in (self.config, self.generation_config)]
        ids = [token for entry in listed for token in (entry if isinstance(entry, list) else [entry])]
        return {token for token in ids if isinstance(token, int)}

    def tokenizer_files(self) -> TokenizerFiles:
        folder = self._source.folder
        if not (folder / "tokenizer.json").exists():
            raise ModelError(
                f"{self.name} has no tokenizer.json. Save its tokenizer there with transformers."
            )
        config = read_object(folder / "special_tokens_map.json") | read_object(
            folder / "tokenizer_config.json"
        )
        template_file = folder / "chat_template.jinja"
        template = read_text(template_file) if template_file.exists() else _default_template(config)
        return TokenizerFiles(read_text(folder / "tokenizer.json"), template, _special_tokens(config))

    def open_weights(self) -> Weights:
        return Weights(self._source)


def _default_template(config: dict[str, Any]) -> str | None:
    template = config.get("chat_template")
    if isinstance(template, list):
        named = {entry.get("name"): entry.get("template") for entry in template if isinstance(entry, dict)}
        template = named.get("default")
    return template if isinstance(template, str) else None


def _special_tokens(config: dict[str, Any]) -> dict[str, str]:
    texts = {key: entry.get("content") if isinstance(entry, dict) else entry for key, entry in config.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}
