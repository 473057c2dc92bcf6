"""Definitions for the `tokenizers` library of the encoders' vocabularies: WordPiece and Unigram."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

Definition = dict[str, Any]


def word_piece(
    ids: Mapping[str, int], unknown: str, lowercases: bool, strips_accents: bool | None
) -> Definition:
    """BERT's. A piece that continues a word starts with ##."""
    flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": strips_accents}
    return {
        "normalizer": {"type": "BertNormalizer", "lowercase": lowercases, **flags},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def unigram(pieces: Sequence[tuple[str, float]], unknown: int | None, character_map: bytes) -> Definition:
    """XLM-RoBERTa's. `character_map` is SentencePiece's compiled normalisation."""
    spaces = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always", "split": True}
    normalizer = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(character_map).decode()}
    return {
        "normalizer": normalizer if character_map else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "decoder": spaces,
        "model": {"type": "Unigram", "vocab": pieces, "unk_id": unknown},
    }


def bert_frame(first: tuple[str, int], separator: tuple[str, int]) -> Definition:
    """[CLS] text [SEP], and for a pair another text and [SEP], whose token type is 1."""
    return {"type": "BertProcessing", "cls": first, "sep": separator}


def roberta_frame(first: tuple[str, int], separator: tuple[str, int]) -> Definition:
    """As BERT's, but with two separators between the texts, and no token types."""
    options = {"trim_offsets": False, "add_prefix_space": False}
    return {"type": "RobertaProcessing", "cls": first, "sep": separator, **options}
