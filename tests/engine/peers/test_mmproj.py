"""Vision towers, and the decoders that go with them, as llama.cpp's own converter writes them."""

import json

import numpy as np
import pytest
import torch

from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.images.test_towers import assert_equals_transformers
from tests.engine.images.towers import TOWERS, chat, tower_folder
from tests.engine.peers.test_converter import SMOL_TOKENS, converted, with_smol_tokenizer
from tests.engine.probes import every_logprob, open_llm, table

pytestmark = [pytest.mark.slow, pytest.mark.llama_cpp]


@pytest.mark.parametrize("name", [name for name in TOWERS if name != "qwen3-vl-moe"])
def test_a_converted_tower_equals_transformers(name, tmp_path):
    """The tiny models' own limits on an image's size have no key in an mmproj file."""

    def as_published(weights):
        for label in list(weights):
            weights[label.replace("vision_tower.", "vision_tower.vision_model.")] = weights.pop(label)

    folder = tower_folder(name)
    if name == "gemma3":
        folder = copy_with_weights(folder, tmp_path / "model", as_published)
    mmproj = converted(folder, tmp_path / "mmproj.gguf", "--mmproj")
    options = {"min_pixels": 256, "max_pixels": 3500, "max_soft_tokens": 70}
    assert_equals_transformers(
        open_llm(folder, mmproj=mmproj, mm_processor_kwargs=options, dtype="float32", threads=1), name
    )


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3-vl-moe", "qwen3.5"])
def test_a_converted_decoder_keeps_its_mrope(name, tmp_path):
    """The converter takes only a published tokenizer, so the vocabulary is padded to its size."""
    source, options = tower_folder(name), {"min_pixels": 256, "max_pixels": 3500}

    def pad(weights):
        for label, each in weights.items():
            if "embed_tokens" in label or "lm_head" in label:
                weights[label] = torch.nn.functional.pad(each, (0, 0, 0, SMOL_TOKENS - len(each)))
            if ".experts." in label and each.shape[1:] in ((96, 64), (64, 48)):  # as they were published
                weights[label] = each.mT.contiguous()

    folder = with_smol_tokenizer(copy_with_weights(source, tmp_path / "padded", pad), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["vocab_size"] = SMOL_TOKENS
    (folder / "config.json").write_text(json.dumps(config))
    converted(folder, tmp_path / "mmproj-a.gguf", "--mmproj")
    text = folder
    if name == "qwen3.5":  # for its multimodal config, transformers would split text in Qwen's way
        text = edited_copy(folder, tmp_path / "text")
        alone = config["text_config"] | {"architectures": ["Qwen3_5ForCausalLM"]}
        (text / "config.json").write_text(json.dumps(alone))
    file = converted(text, tmp_path / "a.gguf", *["--no-mtp"] * (name == "qwen3.5"))
    settings = {"tokenizer": source, "mm_processor_kwargs": options, "dtype": "float32", "threads": 1}
    params = every_logprob(4, logprobs=0, prompt_logprobs=0)
    (actual,), (expected,) = (
        open_llm(each, **settings).chat(chat("several"), params) for each in (file, folder)
    )
    assert actual.outputs[0].token_ids == expected.outputs[0].token_ids
    assert np.abs(table(actual.prompt_logprobs[1:]) - table(expected.prompt_logprobs[1:])).max() < 1e-4
