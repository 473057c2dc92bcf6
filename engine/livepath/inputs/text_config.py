"""A checkpoint's tokenizer, chat template and generation defaults, which load before its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livepath.checkpoint import Checkpoint, open_tokenizer, read_text
from livepath.config import EngineSettings
from livepath.inputs.chat_template import ChatTemplate
from livepath.inputs.generation_config import generation_defaults
from livepath.inputs.sandbox import Sandbox
from livepath.text import Tokenizer


@dataclass(frozen=True)
class TextConfig:
    tokenizer: Tokenizer
    special_tokens: dict[str, str]
    template: ChatTemplate | None
    sandbox: Sandbox
    end_ids: frozenset[int]
    sampling_defaults: dict[str, Any]
    longest_output: int | None
    default_output: int | None

    def output_limit(self, max_tokens: int | None) -> int | None:
        """The generation config's limit on the answer to a request with that `max_tokens`."""
        return self.default_output if max_tokens is None else self.longest_output


def load_text_config(
    checkpoint: Checkpoint, settings: EngineSettings, vocab_size: int, lowercases: bool = False
) -> TextConfig:
    if settings.tokenizer is None and settings.tokenizer_revision in (None, settings.revision):
        files = checkpoint.tokenizer_files()
    else:
        name = checkpoint.name if settings.tokenizer is None else str(settings.tokenizer)
        files = open_tokenizer(name, settings.tokenizer_revision)
    tokenizer = Tokenizer(files, lowercases)
    source = files.chat_template
    if settings.chat_template is not None:
        given = str(settings.chat_template)
        source = given if "{{" in given or "{%" in given else read_text(Path(given))
    sandbox = Sandbox()
    defaults = generation_defaults(checkpoint, settings)
    template = None if source is None else ChatTemplate(source, files.special_tokens, settings, sandbox)
    ends: list[object] = [*checkpoint.end_token_ids(), tokenizer.eos_token_id]
    if template is not None:
        ends = template.formats.end_ids(ends, tokenizer)
    ends += defaults.end_ids
    return TextConfig(
        tokenizer,
        files.special_tokens,
        template,
        sandbox,
        frozenset(token for token in ends if isinstance(token, int) and 0 <= token < vocab_size),
        defaults.sampling,
        defaults.longest_output,
        defaults.default_output,
    )
