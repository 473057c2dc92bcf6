"""What a checkpoint's files say, and what happens to them, as the server's clients see it."""

import json
import shutil

import httpx
import numpy as np
import pytest
import torch

from tests.engine.checkpoints import END, copy_with_weights, edited_copy, random_prompt, save_llama
from tests.engine.gguf_files import save_gguf
from tests.engine.probes import announced_url, scored, served_metric, serving, starting


def complete(url, **fields):
    return httpx.post(f"{url}/v1/completions", json={"prompt": "a", "max_tokens": 2} | fields, timeout=120)


def test_a_gguf_file_s_yarn_factor_multiplies_and_its_end_token_stops(tiny, tmp_path):
    vocabulary = json.loads((tiny / "tokenizer.json").read_text())["model"]["vocab"]
    yarn = {"type": "yarn", "factor": 4.0, "original_context_length": 64, "yarn_attn_factor": 0.8}
    keys = {f"llama.rope.scaling.{key}": value for key, value in yarn.items()} | {
        "tokenizer.ggml.tokens": [*vocabulary, "<|pad|>", "<end>", "<|im_end|>"],
        "tokenizer.ggml.token_type": [1] * 256 + [3, 3, 1],
        "tokenizer.ggml.eos_token_id": END - 1,
    }
    save_gguf(tiny, tmp_path / "a.gguf", keys=keys)
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    rope["attention_factor"] = 0.8 * (1 + 0.1 * np.log(4))
    twin, prompt = edited_copy(tiny, tmp_path / "twin", rope_parameters=rope), random_prompt(40)
    expected = scored(twin, dtype="float32")[range(39), prompt[1:]]

    with serving("serve", tmp_path / "a.gguf", "--dtype=float32", "--threads=1") as url:
        (echoed,) = complete(url, prompt=prompt, echo=True, logprobs=0, max_tokens=0).json()["choices"]
        (ended,) = complete(url, logit_bias={END: 100}).json()["choices"]
    assert np.abs(echoed["logprobs"]["token_logprobs"][1:] - expected).max() < 1e-4
    assert (ended["finish_reason"], ended["text"]) == ("stop", "")


def test_float16_weights_are_served_as_float16(tmp_path):
    with starting("serve", save_llama(tmp_path, dtype=torch.float16), "--port=0", "--threads=1") as started:
        assert served_metric(announced_url(*started), "livepath:weight_bytes", format="float16") > 0
        assert ", float16," in started[1]()


@pytest.mark.parametrize("stream", [False, True])
def test_requests_fail_once_the_file_of_streamed_experts_is_overwritten(moe, tmp_path, stream):
    folder = copy_with_weights(moe, tmp_path / "model", lambda weights: None)
    other = copy_with_weights(moe, tmp_path / "other", lambda weights: [w.neg_() for w in weights.values()])
    with serving("serve", folder, "--expert-cache=3MiB", "--threads=1") as url:
        assert complete(url).status_code == 200
        shutil.copyfile(other / "model.safetensors", folder / "model.safetensors")
        for seed in range(2):
            failed = complete(url, prompt=random_prompt(30, seed), stream=stream)
            assert "the file has changed since the model was loaded" in failed.text
            assert stream or failed.status_code == 500


def test_a_request_s_bias_leaves_the_model_s_suppressed_tokens_suppressed(tiny, tmp_path):
    suppressed = [token for token in range(END) if token != 7]
    folder = edited_copy(tiny, tmp_path, "generation_config.json", suppress_tokens=suppressed)
    with serving("serve", folder, "--threads=1") as url:
        expected = httpx.post(f"{url}/detokenize", json={"tokens": [7, 7]}).json()["prompt"]
        assert complete(url, logit_bias={END: -100}).json()["choices"][0]["text"] == expected
