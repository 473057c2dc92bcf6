"""Tokenizers and chat templates, wherever a published model keeps them."""

import json
import shutil
from importlib import import_module

import gguf
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from livepath import LLM
from livepath.errors import ModelError
from tests.engine.checkpoints import TEMPLATE
from tests.engine.families import family_folder
from tests.engine.gguf_files import written

TEXT = "It's 2024:  nai\u0308ve \u0939\u093f\u0902\u0926\u0940 code\r\n\n  x=15<|im_end|>"
TURNS = [{"role": "user", "content": "a"}]


def train(folder, splitter):
    """Replaces the folder's tokenizer with one that has merges. The model has room for its 200 tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFC(), decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [splitter, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.train_from_iterator([TEXT], trainers.BpeTrainer(vocab_size=200, show_progress=False))
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(family_folder("omni"), tmp_path / "model")


def test_the_files_of_qwen_s_slow_tokenizer(folder):
    from transformers import Qwen2Tokenizer

    trained = train(folder, pre_tokenizers.Split(Regex("\n"), "isolated"))
    trained.model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    first = trained.token_to_id("<|im_end|>")
    names = ["<|endoftext|>", "<|im_end|>", "<think>"]
    added = {first + index: {"content": name, "special": "|" in name} for index, name in enumerate(names)}
    config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    text = f"{TEXT}<think>"
    assert LLM(folder).get_tokenizer().encode(text) == Qwen2Tokenizer.from_pretrained(folder).encode(text)
    (folder / "merges.txt").write_text("no such")
    with pytest.raises(ModelError, match=r"vocab\.json and merges\.txt"):
        LLM(folder)


def test_tokens_that_only_the_config_lists(folder):
    size = train(folder, pre_tokenizers.Digits()).get_vocab_size()
    added = {size - 1: {"content": "<|im_end|>"}, size: {"content": "<tool_call>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    assert LLM(folder).get_tokenizer().encode("<tool_call><|im_end|>") == [size, size - 1]


def test_a_template_that_only_the_processor_has(folder):
    expected = LLM(folder).chat(TURNS)[0].prompt_token_ids
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    assert LLM(folder).chat(TURNS)[0].prompt_token_ids == expected


@pytest.mark.parametrize(("family", "name"), [("qwen2", "qwen2"), ("qwen3_5", "qwen35")])
def test_gguf_names_the_way_that_text_is_split(folder, family, name):
    module = import_module(f"transformers.models.{family}.tokenization_{family}")
    train(folder, pre_tokenizers.Split(Regex(module.PRETOKENIZE_REGEX), "isolated"))
    file = written(folder, folder / "a.gguf", "bf16")
    assert gguf.GGUFReader(file).fields["tokenizer.ggml.pre"].contents() == name
    text = normalizers.NFC().normalize_str(TEXT)
    assert LLM(file).get_tokenizer().encode(text) == LLM(folder).get_tokenizer().encode(text)


def test_gemma_s_runs_of_spaces_survive_in_gguf(folder):
    names = ["<unk>", "a", "\u2581", "\u2581" * 2, "\u2581a", *(f"<0x{byte:02X}>" for byte in range(250))]
    ids, merges = {name: index for index, name in enumerate(names)}, [("\u2581", "\u2581"), ("\u2581", "a")]
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    tokenizer.add_tokens([AddedToken(names[3], normalized=False)])
    tokenizer.save(str(folder / "tokenizer.json"))
    file = written(folder, folder / "a.gguf", "bf16")
    assert LLM(file).get_tokenizer().encode("a  a a") == [1, 3, 1, 4]
    assert gguf.GGUFReader(file).fields["tokenizer.ggml.token_type"].contents(3) == gguf.TokenType.NORMAL
