"""What published checkpoints and their adapters have, and those that transformers saves today do not."""

import base64
import json
import os

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from livepath import LLM
from livepath.errors import GenerationError
from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.families import PROMPT, family_folder
from tests.engine.gguf_files import written
from tests.engine.probes import every_logprob, logprobs, metric, open_llm, scored, weight_bytes
from tests.engine.scripts import QUESTION, saying_tokens
from tests.engine.speculation.conftest import insistent  # noqa: F401

TABLE, ROWS = "model.embed_tokens_per_layer.weight", 90_000


def answer(llm, **options):
    results = llm.generate([PROMPT, PROMPT[:5], PROMPT[7:9]], every_logprob(6), **options)
    return np.array([logprobs(each) for each in results])


def test_a_large_per_layer_table_stays_on_disk(tmp_path):
    def lengthen(weights):
        weights[TABLE] = torch.nn.functional.pad(weights[TABLE], (0, 0, 0, ROWS - len(weights[TABLE])))

    small = family_folder("gemma4")
    large = copy_with_weights(
        edited_copy(small, tmp_path / "a", vocab_size_per_layer_input=ROWS), tmp_path / "b", lengthen
    )
    llm, held = open_llm(large, threads=1), open_llm(small, threads=1)
    assert np.array_equal(answer(llm), answer(held))
    assert metric(llm, "livepath:graph_replays_total") > 0
    assert sum(weight_bytes(llm).values()) < sum(weight_bytes(held).values())
    assert np.abs(scored(large, dtype="float32") - scored(small, dtype="float32")).max() < 1e-5
    os.truncate(large / "model.safetensors", 1000)
    with pytest.raises(GenerationError, match="has been cut short"):
        answer(llm)


def test_an_adapter_may_change_the_keys_of_layers_that_share_a_cache(tmp_path):
    """Gemma 4 was published with those unused weights, so adapters for all linear layers have them."""
    base = family_folder("gemma4")
    torch.manual_seed(0)
    tensors = {}
    for name, modules in (
        ("plain", ["0.self_attn.v_proj"]),
        ("more", ["4.self_attn.k_proj", "5.self_attn.v_proj"]),
    ):
        for module in modules:
            for part, shape in (("A", (2, 64)), ("B", (64, 2))):
                tensors[f"base_model.model.model.layers.{module}.lora_{part}.weight"] = torch.randn(shape)
        (tmp_path / name).mkdir()
        save_file(tensors, tmp_path / name / "adapter_model.safetensors")
        config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "base_model_name_or_path": str(base)}
        (tmp_path / name / "adapter_config.json").write_text(json.dumps(config))
    llm = open_llm(base, lora_modules={name: tmp_path / name for name in ("plain", "more")}, threads=1)
    assert np.array_equal(answer(llm, lora_request="more"), answer(llm, lora_request="plain"))
    assert not np.array_equal(answer(llm, lora_request="more"), answer(llm))
    assert np.array_equal(scored(tmp_path / "more"), scored(tmp_path / "plain"))


def test_mistral_3_ties_a_missing_head_unless_a_config_says_otherwise(tmp_path):
    folder = family_folder("ministral3-wrapped")
    assert not any("lm_head" in label for label in load_file(folder / "model.safetensors"))
    text = json.loads((folder / "config.json").read_text())["text_config"]
    del text["tie_word_embeddings"]
    silent = edited_copy(folder, tmp_path, tie_word_embeddings=None, text_config=text)
    assert np.array_equal(scored(silent), scored(folder))


def test_phi_keeps_its_window_and_its_context_in_gguf(tmp_path):
    folder = family_folder("phi3", sliding_window=20)
    file = written(folder, tmp_path / "a.gguf", "bf16")
    assert np.abs(scored(file, dtype="float32") - scored(folder, dtype="float32")).max() < 1e-4


@pytest.mark.usefixtures("insistent")
def test_a_draft_model_takes_the_same_longrope_factors_as_its_target():
    folder = family_folder("phi3")
    drafts = {"model": str(folder), "num_speculative_tokens": 2}
    llm = open_llm(folder, max_model_len=32, speculative_config=drafts, threads=1)
    llm.generate([PROMPT[:12]], every_logprob(18))
    drafted = metric(llm, "vllm:spec_decode_num_draft_tokens_total")
    assert metric(llm, "vllm:spec_decode_num_accepted_tokens_total") == drafted > 0


def test_magistral_reasons_with_only_its_tekken_file(tmp_path):
    folder = edited_copy(family_folder("mistral"), tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / name).unlink()
    specials = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[THINK]", "[/THINK]"]
    sizes = {"default_vocab_size": 135, "default_num_special_tokens": len(specials)}
    tekken = {
        "config": {"pattern": ".", "version": "v13", **sizes},
        "vocab": [{"token_bytes": base64.b64encode(bytes([byte])).decode()} for byte in range(128)],
        "special_tokens": [{"rank": rank, "token_str": text} for rank, text in enumerate(specials)],
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    llm = LLM(folder, threads=1)
    with saying_tokens([5, 7 + ord("H"), 6, 7 + ord("Y"), 2]):
        messages = [*QUESTION, {"role": "assistant", "content": "A", "reasoning": "R"}, *QUESTION]
        (result,) = llm.chat(messages)
    assert result.prompt == "<s>[INST]Q[/INST][THINK]R[/THINK]A</s>[INST]Q[/INST]"
    assert (result.outputs[0].reasoning, result.outputs[0].content) == ("H", "Y")


def test_the_template_of_a_processor_beats_that_of_its_tokenizer(tmp_path):
    shown = "{{ messages[0].content }}"
    folder = edited_copy(family_folder("mistral"), tmp_path, "tokenizer_config.json", chat_template=shown)
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": f"{shown}!"}))
    assert LLM(folder, threads=1).chat(QUESTION, every_logprob(1, logprobs=None))[0].prompt == "Q!"
