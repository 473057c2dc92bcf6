"""The tokenizer and the chat template of a model in Hugging Face's format."""

import json
from dataclasses import replace
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from livepath.checkpoint.base import TokenizerFiles
from livepath.checkpoint.encoder_tokenizers import bert_frame, word_piece
from livepath.checkpoint.files import read_text
from livepath.checkpoint.gguf.pre_tokenizers import PRE_TOKENIZERS
from livepath.checkpoint.mistral_format import SPECIAL_TOKENS, mistral_template
from livepath.checkpoint.source import Source
from livepath.checkpoint.tekken import read_tekken
from livepath.errors import ModelError

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# The classes whose vocab.json and merges.txt say all that there is to say, given the class.
_BYTE_LEVEL_CLASSES = ("Qwen2Tokenizer", "GPT2Tokenizer", "WhisperTokenizer")


def has_tokenizer(source: Source) -> bool:
    return any(map(source.find, ("tokenizer.json", "tekken.json", "vocab.json")))


def read_tokenizer_files(name: str, source: Source, filename: str = "tokenizer.json") -> TokenizerFiles:
    config = source.read_object("special_tokens_map.json") | source.read_object("tokenizer_config.json")
    if definition := source.find(filename):
        text = read_text(definition)
    elif tekken_file := source.find("tekken.json"):
        tekken = read_tekken(tekken_file)
        return replace(tekken, chat_template=_template(source, config) or tekken.chat_template)
    elif str(config.get("tokenizer_class")).startswith(_BYTE_LEVEL_CLASSES) and source.find("vocab.json"):
        text = _byte_level_definition(name, source, config)
    elif vocabulary := source.find("vocab.txt"):
        text = _word_piece_definition(name, read_text(vocabulary), config)
    else:
        raise ModelError(f"{name} has no tokenizer.json. Save its tokenizer there with transformers.")
    text, template, special = (
        _with_added_tokens(text, config),
        _template(source, config),
        _special_tokens(config),
    )
    # Voxtral's tekken.json, as transformers converts it: with no template, and no names for its tokens.
    if '"[BEGIN_AUDIO]"' in text:
        template, special = template or mistral_template(_tekken_version(source)), SPECIAL_TOKENS | special
    return TokenizerFiles(text, template, special)


def _tekken_version(source: Source) -> str:
    """With no file to say, the published Voxtral's."""
    config = source.read_object("tekken.json").get("config")
    return str(config.get("version")) if isinstance(config, dict) else "v7"


def _byte_level_definition(name: str, source: Source, config: dict[str, Any]) -> str:
    """From the files of a slow tokenizer, which are all that Qwen3-Omni has."""
    lines = read_text(source.fetch("merges.txt")).split("\n")
    merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
    vocabulary = source.read_object("vocab.json")
    try:
        tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"Cannot use the vocab.json and merges.txt of {name}: {error}") from error
    tokenizer.decoder = decoders.ByteLevel()
    if not config["tokenizer_class"].startswith("Qwen2"):
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(bool(config.get("add_prefix_space")))
        return str(tokenizer.to_str())
    tokenizer.normalizer = normalizers.NFC()
    pre_tokenizer = next(each for each in PRE_TOKENIZERS if "qwen2" in each.names)
    return json.dumps(json.loads(tokenizer.to_str()) | {"pre_tokenizer": pre_tokenizer.definition()})


def _word_piece_definition(name: str, vocabulary: str, config: dict[str, Any]) -> str:
    """From the vocab.txt of an older BERT model, which has a token on each line."""
    ids = {token: index for index, token in enumerate(vocabulary.removesuffix("\n").split("\n"))}
    special = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
    special |= _special_tokens(config)
    unknown, first, separator = (special[f"{role}_token"] for role in ("unk", "cls", "sep"))
    if missing := {unknown, first, separator} - ids.keys():
        raise ModelError(f"The vocab.txt of {name} has no {min(missing)} token.")
    definition = word_piece(ids, unknown, config.get("do_lower_case", True), config.get("strip_accents"))
    flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"special": True}
    added = [{"id": ids[token], "content": token, **flags} for token in special.values() if token in ids]
    frame = bert_frame((first, ids[first]), (separator, ids[separator]))
    return json.dumps({"added_tokens": added, "post_processor": frame, **definition})


def _with_added_tokens(definition: str, config: dict[str, Any]) -> str:
    """tokenizer_config.json may list tokens that tokenizer.json lacks. They take the next ids, in order."""
    listed = config.get("added_tokens_decoder")
    entries = [
        entry
        for _, entry in sorted(listed.items() if isinstance(listed, dict) else (), key=_by_number)
        if isinstance(entry, dict) and isinstance(entry.get("content"), str)
    ]
    # They come first in the file, and parsing all of it again would double the time that it takes to load.
    start = definition.find("[", definition.find('"added_tokens"'))
    try:
        known = {each["content"] for each in json.JSONDecoder().raw_decode(definition, start)[0]}
        if all(entry["content"] in known for entry in entries):
            return definition
        tokenizer = Tokenizer.from_str(definition)
    except Exception:  # whoever loads it says what is wrong
        return definition
    tokenizer.add_tokens(
        [
            AddedToken(entry["content"], **{flag: bool(entry.get(flag)) for flag in _TOKEN_FLAGS})
            for entry in entries
            if entry["content"] not in known
        ]
    )
    return str(tokenizer.to_str())


def _by_number(item: tuple[str, object]) -> tuple[int, str]:
    return len(item[0]), item[0]


def _template(source: Source, config: dict[str, Any]) -> str | None:
    if file := source.find("chat_template.jinja"):
        return read_text(file)
    # A multimodal model's processor has its own, and the tokenizer's may then know nothing of images.
    template = source.read_object("chat_template.json").get("chat_template") or config.get("chat_template")
    if isinstance(template, list):
        named = {entry.get("name"): entry.get("template") for entry in template if isinstance(entry, dict)}
        template = named.get("default")
    return template if isinstance(template, str) else None


def _special_tokens(config: dict[str, Any]) -> dict[str, str]:
    texts = {key: entry.get("content") if isinstance(entry, dict) else entry for key, entry in config.items()}
    return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}
