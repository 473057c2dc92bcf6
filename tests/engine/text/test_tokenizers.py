"""Tokenising and detokenising beside the `tokenizers` library, on vocabularies of every sort."""

import random
import string
from functools import cache

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from tokenizers import Regex, pre_tokenizers

from livepath.checkpoint import TokenizerFiles
from livepath.inputs.grammar_vocabulary import grammar_vocabulary
from livepath.text import Tokenizer, windows
from tests.engine.checkpoints import SMOL
from tests.engine.text.vocabularies import gemma_tokenizer

# Digits go in threes, so where a number starts decides how all of it is split.
IN_THREES = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
KINDS = ["gemma", SMOL, "digits in threes", "google-t5/t5-small", "google-bert/bert-base-uncased"]


@cache
def both(kind):
    if kind == "gemma":
        library = gemma_tokenizer()
    elif kind == "digits in threes":
        library = tokenizers.Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
        library.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(IN_THREES), "isolated"),
                pre_tokenizers.ByteLevel(False, use_regex=False),
            ]
        )
    else:
        library = tokenizers.Tokenizer.from_file(hf_hub_download(kind, "tokenizer.json"))
    library.add_tokens(["\u2581\u2581marked", "\u0120spaced", "two words", "##piece", "漢字"])
    return library, Tokenizer(TokenizerFiles(library.to_str(), None, {}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_token_adds_what_the_library_decodes_and_grammars_agree(kind):
    library, ours = both(kind)
    before = library.encode("a", add_special_tokens=False).ids
    grammar = grammar_vocabulary(ours, 0, {0})
    for token in {*range(0, ours.size, 23), *library.get_added_tokens_decoder()}:
        whole = library.decode([*before, token], skip_special_tokens=False)
        assert whole == library.decode(before) + ours.token_text(token)
        assert grammar.is_special_token(token) or grammar.decode_bytes([token]) == ours.token_bytes(token)


def test_an_added_word_with_accents_is_not_read_as_bytes():
    library = tokenizers.Tokenizer.from_str(both(SMOL)[0].to_str())
    library.add_tokens(["naïveté"])
    ours = Tokenizer(TokenizerFiles(library.to_str(), None, {}))
    tokens = ours.encode("naïveté")
    assert [ours.token_text(token) for token in tokens] == ["naïveté"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_text_has_the_tokens_of_a_single_call(kind):
    library, ours = both(kind)
    chance = random.Random(0)
    alphabets = [
        string.ascii_lowercase + "    ,.\n",
        string.digits,
        "acgt",
        "a",
        " ",
        " \n",
        "漢字の🦊e\u0301",
    ]
    for alphabet in alphabets:
        # The first window ends in the middle of this alphabet's run.
        text = (
            "Some words. " * (windows.WINDOW // 12 - 500) + "".join(chance.choices(alphabet, k=9001)) + "end"
        )
        assert ours.encode(text) == library.encode_batch_fast([text])[0].ids
