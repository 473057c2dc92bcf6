"""A GGUF file's vocabulary, as a definition for the `tokenizers` library."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Self

from gguf import TokenType
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from livepath.checkpoint.base import TokenizerFiles
from livepath.checkpoint.encoder_tokenizers import bert_frame, roberta_frame, unigram, word_piece
from livepath.checkpoint.gguf.pre_tokenizers import BYTE_LEVEL, PRE_TOKENIZERS
from livepath.errors import ModelError

PREFIX = "tokenizer.ggml."
TEMPLATE_KEY = "tokenizer.chat_template"
SPACE = "\u2581"
# Many files name only one end token. Their models also end a turn with these.
_ENDINGS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<end_of_turn>",
    "<turn|>",
    "<|tool_response>",
    "<|return|>",
    "<|call|>",
    "<eos>",
    "<EOT>",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)
# Qwen and Gemma have this as ordinary text, for the HTML tag, so it ends a turn only as a control token.
_SENTENCEPIECE_END = "</s>"
# In gpt-oss's format, which has these two, <|end|> only closes one message of a turn.
_HARMONY_ENDINGS, _MESSAGE_END = {"<|return|>", "<|call|>"}, "<|end|>"
# Phi-3's other special tokens swallow the white space after them.
_KEEP_THEIR_SPACE = ("<unk>", "<s>", "<|endoftext|>")
_ADDED = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
_LONGEST_MERGED = 256


class Vocabulary(BaseModel):
    """The keys under `tokenizer.ggml`, and the chat template."""

    model_config = ConfigDict(strict=True)

    model: str
    tokens: Annotated[list[str], Field(min_length=1, fail_fast=True)]
    pre: str = "default"
    token_type: Annotated[list[int], Field(fail_fast=True)] = []
    scores: Annotated[list[float], Field(fail_fast=True)] = []
    merges: Annotated[list[str], Field(fail_fast=True)] = []
    bos_token_id: NonNegativeInt | None = None
    eos_token_id: NonNegativeInt | None = None
    eot_token_id: NonNegativeInt | None = None
    eom_token_id: NonNegativeInt | None = None
    unknown_token_id: NonNegativeInt | None = None
    padding_token_id: NonNegativeInt | None = None
    cls_token_id: NonNegativeInt | None = None
    seperator_token_id: NonNegativeInt | None = None  # as GGUF spells it
    precompiled_charsmap: Annotated[list[Annotated[int, Field(ge=0, le=255)]], Field(fail_fast=True)] = []
    is_nfc: bool | None = Field(None, validation_alias="normalizer.nfc")
    lowercases: bool = Field(True, validation_alias="normalizer.lowercase")
    strips_accents: bool | None = Field(None, validation_alias="normalizer.strip_accents")
    add_bos_token: bool | None = None
    add_eos_token: bool = False
    add_space_prefix: bool = True
    chat_template: str | None = None
    architecture: Any = Field(None, exclude=True)

    @classmethod
    def of(cls, name: str, metadata: dict[str, Any]) -> Self:
        keys = {key.removeprefix(PREFIX): value for key, value in metadata.items() if key.startswith(PREFIX)}
        try:
            others = {"chat_template": TEMPLATE_KEY, "architecture": "general.architecture"}
            return cls.model_validate(keys | {ours: metadata.get(key) for ours, key in others.items()})
        except ValidationError as error:
            problem = error.errors()[0]
            raise ModelError(f"Cannot use {PREFIX}{problem['loc'][0]} of {name}: {problem['msg']}") from error

    def end_ids(self) -> list[int]:
        named = {
            index: token
            for index, token, kind in self._typed()
            if (kind in _ADDED and token in _ENDINGS)
            or (kind, token) == (TokenType.CONTROL, _SENTENCEPIECE_END)
        }
        is_harmony = _HARMONY_ENDINGS.issubset(named.values())
        stated = (self.eos_token_id, self.eot_token_id, self.eom_token_id)
        return [
            each
            for each in (*stated, *named)
            if each is not None and not (is_harmony and named.get(each) == _MESSAGE_END)
        ]

    def files(self) -> TokenizerFiles:
        for key, values in (("token_type", self.token_type), ("scores", self.scores)):
            if values and len(values) != len(self.tokens):
                raise ModelError(f"{PREFIX}{key} has {len(values)} entries for {len(self.tokens)} tokens.")
        kinds = {
            "gpt2": self._byte_level,
            "llama": self._sentencepiece,
            "gemma4": self._listed_merges,
            "bert": self._word_piece,
            "t5": self._unigram,
        }
        if self.model not in kinds:
            raise ModelError(
                f"The GGUF tokenizer {self.model!r:.40} is not supported; {', '.join(kinds)} are."
            )
        # The first of any tokens that are spelled alike is the one that text gives.
        ids = {token: index for index, token, kind in reversed(self._typed()) if kind != TokenType.UNUSED}
        definition = kinds[self.model](ids)
        flags = dict.fromkeys(("single_word", "lstrip", "normalized"), False)
        strips = (self.architecture, self.model) == ("phi3", "llama")
        definition["added_tokens"] = [
            {"id": index, "content": token, "special": kind != TokenType.USER_DEFINED, **flags}
            | {"rstrip": strips and token not in _KEEP_THEIR_SPACE}
            for index, token, kind in self._typed()
            if kind in _ADDED and token and ids[token] == index
        ]
        roles = {
            "bos_token": self.bos_token_id,
            "eos_token": self.eos_token_id,
            "unk_token": self.unknown_token_id,
            "pad_token": self.padding_token_id,
        }
        special = {role: text for role, index in roles.items() if (text := self._text_of(index))}
        return TokenizerFiles(json.dumps(definition), self.chat_template, special)

    def _typed(self) -> list[tuple[int, str, int]]:
        """Each token's id, text and type. Converters often leave end tokens typed as ordinary text."""
        kinds = list(self.token_type or [TokenType.NORMAL] * len(self.tokens))
        for index in (index for index, token in enumerate(self.tokens) if token in _ENDINGS):
            if kinds[index : index + 1] == [TokenType.NORMAL]:
                kinds[index] = TokenType.CONTROL
        return list(zip(range(len(kinds)), self.tokens, kinds, strict=False))

    def _text_of(self, index: int | None) -> str | None:
        return self.tokens[index] if index is not None and index < len(self.tokens) else None

    def _byte_level(self, ids: dict[str, int]) -> dict[str, Any]:
        pre_tokenizer = next((each for each in PRE_TOKENIZERS if self.pre in each.names), None)
        if pre_tokenizer is None:
            known = ", ".join(name for each in PRE_TOKENIZERS for name in each.names)
            raise ModelError(f"The GGUF pre-tokenizer {self.pre!r:.40} is not supported. These are: {known}.")
        frame = {"modern-bert": bert_frame, "roberta-bpe": roberta_frame}.get(self.pre)
        is_nfc = self.pre == "modern-bert" if self.is_nfc is None else self.is_nfc
        return {
            "normalizer": {"type": "NFC"} if is_nfc else None,
            "pre_tokenizer": pre_tokenizer.definition(),
            "decoder": BYTE_LEVEL,
            "post_processor": frame(*self._ends(ids))
            if frame
            else self._post_processor(pre_tokenizer.adds_bos),
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": self._usable_merges(ids),
                "ignore_merges": pre_tokenizer.prefers_whole_words,
            },
        }

    def _usable_merges(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        halves = (merge.partition(" ") for merge in self.merges)
        return [
            (left, right) for left, _, right in halves if left in ids and right in ids and left + right in ids
        ]

    def _listed_merges(self, ids: dict[str, int]) -> dict[str, Any]:
        """Gemma 4 marks spaces as SentencePiece does, but has merges in place of scores."""
        return self._with_marked_spaces(ids, self._usable_merges(ids))

    def _sentencepiece(self, ids: dict[str, int]) -> dict[str, Any]:
        """SentencePiece joins the neighbours that make the best-scoring token. Merges can say the same."""
        scores = self.scores or [0.0] * len(self.tokens)
        merges = [
            (token[:cut], token[cut:])
            for index, token, kind in sorted(self._typed(), key=lambda entry: -scores[entry[0]])
            if kind in (TokenType.NORMAL, TokenType.USER_DEFINED) and len(token) <= _LONGEST_MERGED
            for cut in range(1, len(token))
            if token[:cut] in ids and token[cut:] in ids
        ]
        return self._with_marked_spaces(ids, merges)

    def _with_marked_spaces(self, ids: dict[str, int], merges: list[tuple[str, str]]) -> dict[str, Any]:
        marks = [{"type": "Prepend", "prepend": SPACE}] * self.add_space_prefix
        decoders = [_replacing(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
        strips = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * self.add_space_prefix
        unknown = self._text_of(self.unknown_token_id)
        return {
            "normalizer": {"type": "Sequence", "normalizers": [*marks, _replacing(" ", SPACE)]},
            "decoder": {"type": "Sequence", "decoders": [*decoders, *strips]},
            "post_processor": self._post_processor(True),
            "model": {
                "type": "BPE",
                "vocab": ids,
                "merges": merges,
                "byte_fallback": True,
                "unk_token": unknown if unknown in ids else None,
            },
        }

    def _word_piece(self, ids: dict[str, int]) -> dict[str, Any]:
        """GGUF marks the pieces that start a word, where WordPiece marks those that continue one."""
        added = {token for _, token, kind in self._typed() if kind in _ADDED}
        pieces = {
            token if token in added else token[1:] if token.startswith(SPACE) else f"##{token}": index
            for token, index in ids.items()
        }
        unknown = self._text_of(self.unknown_token_id) or "[UNK]"
        definition = word_piece(pieces, unknown, self.lowercases, self.strips_accents)
        return definition | {"post_processor": bert_frame(*self._ends(ids))}

    def _unigram(self, ids: dict[str, int]) -> dict[str, Any]:
        pieces = list(zip(self.tokens, self.scores or [0.0] * len(self.tokens), strict=True))
        definition = unigram(pieces, self.unknown_token_id, bytes(self.precompiled_charsmap))
        return definition | {"post_processor": roberta_frame(*self._ends(ids))}

    def _ends(self, ids: dict[str, int]) -> Iterator[tuple[str, int]]:
        """The tokens that open and close an encoder's text. Files name them in several ways."""
        for stated, usual in (
            ((self.cls_token_id, self.bos_token_id), "[CLS]"),
            ((self.seperator_token_id, self.eos_token_id), "[SEP]"),
        ):
            token = next(filter(None, map(self._text_of, stated)), usual)
            if token not in ids:
                raise ModelError(
                    f"The GGUF vocabulary has no {usual} token, and names no other in its place."
                )
            yield token, ids[token]

    def _post_processor(self, adds_bos_by_default: bool) -> dict[str, Any]:
        adds_bos = adds_bos_by_default if self.add_bos_token is None else self.add_bos_token
        wanted = {
            "bos": self.bos_token_id if adds_bos else None,
            "eos": self.eos_token_id if self.add_eos_token else None,
        }
        special = {
            role: {"id": role, "ids": [index], "tokens": [text]}
            for role, index in wanted.items()
            if (text := self._text_of(index))
        }
        single = [
            {"SpecialToken" if piece in special else "Sequence": {"id": piece, "type_id": 0}}
            for piece in ("bos", "A", "eos")
            if piece in special or piece == "A"
        ]
        return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": special}


def _replacing(old: str, new: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}
