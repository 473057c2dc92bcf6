"""Converts a `tokenizers` definition to a GGUF vocabulary."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from gguf import TokenType
from tokenizers import Tokenizer

from livepath.checkpoint.base import TokenizerFiles
from livepath.checkpoint.gguf.pre_tokenizers import PRE_TOKENIZERS
from livepath.checkpoint.gguf.vocabulary import SPACE, Vocabulary
from livepath.errors import ModelError

# Each known way of splitting text does something different with this.
_PROBE = (
    "Hello, WORLD'S camelCase don't 1234567 + 89.5%?!\r\n\r\n  two  spaces\tand/or\n/ x=(y^2)~ \n"
    "na\u00efve \u043c\u0438\u0440 \u4f60\u597d\u4e16\u754c \u0939\u093f\u0902\u0926\u0940 "
    "\U0001f98a\U0001f98a ...end   "
)


def vocabulary_of(files: TokenizerFiles, size: int, end_ids: Collection[int]) -> Vocabulary:
    """`size` is the number of embeddings, which are often padded past the last token."""
    original = Tokenizer.from_str(files.definition)
    original.no_padding()
    original.no_truncation()
    model = json.loads(original.to_str())["model"]
    if model["type"] != "BPE":
        raise ModelError(f"GGUF cannot hold this model's {model['type']} tokenizer.")
    shared = _shared_keys(original, files, size, end_ids, bool(model["byte_fallback"]))
    for own in _candidates(model, shared["tokens"]):
        vocabulary = Vocabulary(**shared, **own)
        if _behaviour(Tokenizer.from_str(vocabulary.files().definition)) == _behaviour(original):
            return vocabulary
    raise ModelError("This model's tokenizer splits text in a way that has no known name in GGUF.")


def _behaviour(tokenizer: Tokenizer) -> tuple[list[int], list[int | None]]:
    encoding = tokenizer.encode(_PROBE)
    return encoding.ids, encoding.word_ids


def _candidates(model: dict[str, Any], tokens: list[str]) -> Iterator[dict[str, Any]]:
    if model["byte_fallback"]:
        ranks = {"".join(halves): rank for rank, halves in reversed(list(enumerate(model["merges"])))}
        scores = [-float(ranks.get(token, len(model["merges"]))) for token in tokens]
        for has_prefix in (True, False) if SPACE in model["vocab"] else ():
            yield {"model": "llama", "scores": scores, "add_space_prefix": has_prefix}
        return
    # llama.cpp needs at least one, and this one can never apply.
    merges = [" ".join(halves) for halves in model["merges"]] or [f"{SPACE} {SPACE}"]
    for pre_tokenizer in sorted(
        PRE_TOKENIZERS, key=lambda each: each.prefers_whole_words != model["ignore_merges"]
    ):
        yield {"model": "gpt2", "pre": pre_tokenizer.names[0], "merges": merges}


def _shared_keys(
    tokenizer: Tokenizer, files: TokenizerFiles, size: int, end_ids: Collection[int], has_bytes: bool
) -> dict[str, Any]:
    added = tokenizer.get_added_tokens_decoder()
    ids = {role: tokenizer.token_to_id(text) for role, text in files.special_tokens.items()}

    def kind_of(index: int, token: str | None) -> int:
        if token is None:
            return TokenType.UNUSED
        # Gemma adds its runs of spaces, but only merges can find them in text.
        if index in added and (added[index].special or not has_bytes or token.strip(SPACE)):
            return TokenType.CONTROL if added[index].special else TokenType.USER_DEFINED
        return TokenType.BYTE if has_bytes and re.fullmatch(r"<0x[0-9A-F]{2}>", token) else TokenType.NORMAL

    tokens = [tokenizer.id_to_token(index) for index in range(size)]
    plain, framed = (tokenizer.encode("a", add_special_tokens=adds).ids for adds in (False, True))
    adds_bos, adds_eos = framed[:1] != plain[:1], framed[-1:] != plain[-1:]
    ends = dict.fromkeys(each for each in (ids.get("eos_token"), *sorted(end_ids)) if each is not None)
    return {
        "tokens": [f"[PAD{index}]" if token is None else token for index, token in enumerate(tokens)],
        "token_type": [int(kind_of(index, token)) for index, token in enumerate(tokens)],
        "bos_token_id": framed[0] if adds_bos else ids.get("bos_token"),
        "unknown_token_id": ids.get("unk_token"),
        "padding_token_id": ids.get("pad_token"),
        **dict(zip(("eos_token_id", "eot_token_id", "eom_token_id"), ends, strict=False)),
        "add_bos_token": adds_bos,
        "add_eos_token": adds_eos,
        "chat_template": files.chat_template,
    }
