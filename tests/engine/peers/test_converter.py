"""GGUF files that llama.cpp's own converter wrote, and the real vocabularies that llama.cpp tests with."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import httpx
import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download

from livepath import LLM, SamplingParams
from livepath.checkpoint import open_tokenizer
from tests.engine.checkpoint.test_mxfp4 import save_mxfp4
from tests.engine.checkpoints import SMOL, edited_copy, save_llama
from tests.engine.families import FAMILIES, PROMPT, family_folder, prompt_logits, reference_logits
from tests.engine.peers.install import llama_cpp_sources
from tests.engine.probes import serving

pytestmark = [pytest.mark.slow, pytest.mark.llama_cpp]

SMOL_TOKENS, QWEN_TOKENS, GEMMA_TOKENS = 49152, 151936, 262144
GLM_TOKENS = {"<repo_name>": "[gMASK]", "<reponame>": "<|user|>", "<file_sep>": "<|observation|>"}
YARN_SCALE = 1 + 0.1 * np.log(4)
YARN = {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 4.0, "original_max_position_embeddings": 256}


def vocabulary_file(name):
    return llama_cpp_sources() / f"models/ggml-vocab-{name}.gguf"


def with_smol_tokenizer(source, folder):
    """The converter takes only the tokenizers of published models, and looks for GLM's special tokens."""
    shutil.copytree(source, folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = Path(hf_hub_download(SMOL, name)).read_text(encoding="utf-8")
        for spare, needed in GLM_TOKENS.items():
            text = text.replace(spare, needed)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def converted(folder, file, *flags, kind="f32"):
    command = [sys.executable, llama_cpp_sources() / "convert_hf_to_gguf.py", folder, *flags]
    done = subprocess.run([*command, "--outfile", file, "--outtype", kind], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return file


def assert_has_logits(file, logits):
    llm = LLM(file, dtype="float32", threads=1)
    (result,) = llm.generate([PROMPT], SamplingParams(max_tokens=1, prompt_logprobs=5))
    expected = torch.tensor(logits[:-1]).log_softmax(-1).numpy()
    errors = [
        entry.logprob - row[token]
        for row, position in zip(expected, result.prompt_logprobs[1:], strict=True)
        for token, entry in position.items()
    ]
    assert np.abs(errors).max() < 2e-4  # which NaN is not


@pytest.mark.parametrize(
    "name",
    [
        "mistral",
        "mixtral",
        "smollm3",
        "qwen3-next",
        "qwen3-moe",
        "gemma3",
        "gpt-oss",
        "phi3",
        "ministral3-wrapped",
        "lfm2",
        "lfm2-moe",
        "qwen3.5",
        "deepseek-v2-lite",
        "glm4-moe-lite",
    ],
)
def test_a_converted_family_equals_transformers(name, tmp_path):
    text, size = FAMILIES[name][1].get("text_config"), {"vocab_size": SMOL_TOKENS}
    source = family_folder(name, **{"text_config": text | size} if text else size)
    flags = ["--no-mtp"] * (name in ("qwen3.5", "qwen3-next"))  # transformers saves no draft
    folder = with_smol_tokenizer(source, tmp_path / "model")
    if name == "glm4-moe-lite":  # the published config has this key, which transformers does not save
        folder = edited_copy(folder, tmp_path / "glm", first_k_dense_replace=1)
    assert_has_logits(converted(folder, tmp_path / "a.gguf", *flags), prompt_logits(source))


def test_converted_qwen2_with_its_own_vocabulary(tmp_path):
    """transformers splits text in Qwen's way for this family, so the converter takes no other vocabulary."""
    source = family_folder("qwen2", vocab_size=QWEN_TOKENS)
    folder = shutil.copytree(source, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    fields = gguf.GGUFReader(vocabulary_file("qwen2")).fields
    tokens, merges = (fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "merges"))
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(merges), encoding="utf-8")
    assert_has_logits(converted(folder, tmp_path / "a.gguf"), prompt_logits(source))


@pytest.mark.parametrize("name", ["gemma4", "gemma4-moe-wrapped"])
def test_converted_gemma4_with_its_own_vocabulary(name, tmp_path):
    config, sizes = (
        FAMILIES[name][1],
        {"vocab_size": GEMMA_TOKENS, "vocab_size_per_layer_input": GEMMA_TOKENS},
    )
    source = family_folder(
        name, **{"text_config": config["text_config"] | sizes} if "text_config" in config else sizes
    )
    folder = shutil.copytree(source, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer*"))
    (folder / "tokenizer.json").write_text(open_tokenizer(str(vocabulary_file("gemma-4")), None).definition)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    assert_has_logits(converted(folder, tmp_path / "a.gguf"), prompt_logits(source))


def test_converted_mxfp4(tmp_path):
    model, twin = save_mxfp4(family_folder("gpt-oss", vocab_size=SMOL_TOKENS), tmp_path)
    file = converted(with_smol_tokenizer(model, tmp_path / "named"), tmp_path / "a.gguf")
    assert_has_logits(file, reference_logits(twin, PROMPT))


def test_a_converted_attn_factor_multiplies_yarns_scale(tmp_path):
    """As in vLLM. transformers does not read that key, so it is given the product."""
    source = family_folder("qwen3", vocab_size=SMOL_TOKENS)
    stated = edited_copy(source, tmp_path / "stated", rope_parameters=YARN | {"attn_factor": 0.8})
    twin = edited_copy(
        source, tmp_path / "twin", rope_parameters=YARN | {"attention_factor": 0.8 * YARN_SCALE}
    )
    file = converted(with_smol_tokenizer(stated, tmp_path / "model"), tmp_path / "a.gguf")
    assert_has_logits(file, reference_logits(twin, PROMPT))


def test_a_converted_real_model_chats_as_its_folder_does(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (folder / name).symlink_to(hf_hub_download(SMOL, name))
    messages = [{"role": "user", "content": "What is the capital of France?  Réponds en 1 mot 🦊"}]
    (expected,) = LLM(SMOL).chat(messages, SamplingParams(temperature=0, max_tokens=100))
    with serving("serve", converted(folder, tmp_path / "a.gguf", kind="bf16")) as url:
        body = {"messages": messages, "temperature": 0, "max_tokens": 100}
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=300).json()
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (expected.outputs[0].text, "stop")
    assert reply["usage"]["prompt_tokens"] == len(expected.prompt_token_ids)


@pytest.mark.parametrize(
    "name",
    ["llama-spm", "llama-bpe", "qwen2", "qwen35", "deepseek-coder", "deepseek-llm", "phi-3", "gemma-4"],
)
def test_a_real_vocabulary_gives_the_tokens_of_its_own_tokenizer(name, tmp_path):
    file = vocabulary_file(name)
    between = "\n__ggml_vocab_test__\n"
    texts = file.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(between).split(between)
    lines = file.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    model = save_llama(tmp_path, vocab_size=1 << 18, hidden_size=12)
    with (
        serving("serve", model, "--tokenizer", file, "--threads=1") as url,
        httpx.Client(base_url=url) as http,
    ):
        for text, line in zip(texts, lines, strict=True):
            tokens = [int(token) for token in line.split()]
            body = {"prompt": text, "add_special_tokens": False}
            assert http.post("/tokenize", json=body).json()["tokens"] == tokens
            assert http.post("/detokenize", json={"tokens": tokens}).json()["prompt"] == text
