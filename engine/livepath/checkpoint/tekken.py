"""Mistral's tekken.json, which is all the tokenizer that Voxtral has."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

from gguf.vocab import bytes_to_unicode
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from livepath.checkpoint.base import TokenizerFiles
from livepath.checkpoint.files import read_text
from livepath.checkpoint.gguf.pre_tokenizers import BYTE_LEVEL, PreTokenizer
from livepath.checkpoint.mistral_format import SPECIAL_TOKENS, mistral_template
from livepath.errors import ModelError


class _Config(BaseModel):
    pattern: str
    default_vocab_size: NonNegativeInt
    default_num_special_tokens: NonNegativeInt = Field(le=100_000)
    version: str


@dataclass
class _Piece:
    token_bytes: str


@dataclass
class _Special:
    rank: int
    token_str: str


class _Tekken(BaseModel):
    config: _Config
    vocab: list[_Piece]
    special_tokens: list[_Special]


def read_tekken(path: Path) -> TokenizerFiles:
    """Special tokens take the first ids, and the pieces follow in the order that they merge in."""
    try:
        tekken = _Tekken.model_validate_json(read_text(path))
        config = tekken.config
        kept = tekken.vocab[: config.default_vocab_size - config.default_num_special_tokens]
        letters = bytes_to_unicode()
        pieces = [base64.b64decode(piece.token_bytes).decode("latin-1").translate(letters) for piece in kept]
    except ValidationError as error:
        problem = error.errors()[0]
        raise ModelError(
            f"Cannot use {path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        ) from error
    except ValueError as error:
        raise ModelError(f"Cannot use {path}: a token is not base64 ({error})") from error
    named = {special.rank: special.token_str for special in tekken.special_tokens}
    specials = [named.get(rank, f"<SPECIAL_{rank}>") for rank in range(config.default_num_special_tokens)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False) | {"special": True}
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    definition = {
        "added_tokens": [{"id": rank, "content": name} | flags for rank, name in enumerate(specials)],
        "pre_tokenizer": PreTokenizer((), (config.pattern,)).definition(),
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, text],
            "pair": [start, text],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {name: index for index, name in enumerate([*specials, *pieces])},
            "merges": _merges(pieces),
        },
    }
    template = mistral_template(config.version, has_reasoning="[THINK]" in specials)
    return TokenizerFiles(json.dumps(definition), template, dict(SPECIAL_TOKENS))


def _merges(pieces: list[str]) -> list[tuple[str, str]]:
    """Any two pieces that spell a third may merge, and the earliest result goes first."""
    known = set(pieces)
    halves = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece)))
    return [(left, right) for left, right in halves if left in known and right in known]
