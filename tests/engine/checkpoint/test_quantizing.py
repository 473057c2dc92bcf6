"""`--quantization`, `--kv-cache-dtype`, `livepath quantize` and `livepath bench --quality`."""

import os
import re
import shutil
import signal
import subprocess

import gguf
import numpy as np
import pytest
import torch

from livepath import LLM, SamplingParams
from livepath.errors import ModelError, RequestError, SettingsError
from tests.engine.checkpoints import SMOL, copy_with_weights, edited_copy, random_prompt
from tests.engine.gguf_files import livepath, save_gguf, written
from tests.engine.probes import SCRIPTS, eventually, mean_kl, median_kl, open_llm, scored, table, weight_bytes
from tests.engine.runtime.test_batch_invariance import BLOCK_BYTES


@pytest.mark.parametrize("kind", ["q8_0", "Q4_0"])
def test_quantising_at_load_rounds_as_gguf_does(moe, tmp_path, kind):
    def rounded(weights):
        for name, tensor in weights.items():
            own = gguf.GGMLQuantizationType["Q8_0" if "embed" in name else kind.upper()]
            if tensor.ndim > 1 and "router" not in name:
                weights[name] = torch.tensor(gguf.dequantize(gguf.quantize(tensor.float().numpy(), own), own))

    expected = scored(copy_with_weights(moe, tmp_path, rounded), dtype="float32")
    assert np.abs(scored(moe, quantization=kind, dtype="float32") - expected).max() < 1e-4
    llm = open_llm(moe, quantization=kind)
    assert median_kl(expected, scored(llm)) < 0.01
    assert weight_bytes(llm)[kind.upper()] > 0.9 * sum(weight_bytes(llm).values())


def test_widths_that_are_not_whole_blocks_stay_bfloat16(tiny):
    assert np.array_equal(scored(tiny, quantization="q4_0"), scored(tiny))


def test_a_q8_cache_holds_more_and_changes_little(wide):
    plain, small = scored(wide), scored(wide, kv_cache_dtype="q8_0")
    assert 0 < mean_kl(plain, small) < 0.01
    assert np.array_equal(scored(wide, kv_cache_dtype="q8_0", max_num_batched_tokens=7, threads=3), small)
    with pytest.raises(RequestError, match="length is 240 tokens"):  # where bf16 holds 128
        LLM(wide, kv_cache_dtype="q8_0", kv_cache_memory_bytes=16 * BLOCK_BYTES).generate(
            [random_prompt(240)]
        )
    with pytest.raises(SettingsError, match="needs the native kernels"):
        LLM(wide, kv_cache_dtype="q8_0", dtype="float32")


@pytest.mark.parametrize("kind", ["bf16", "q8_0", "q4_0"])
def test_a_written_file_is_the_model_quantised_at_load(moe, tmp_path, kind):
    file = written(moe, tmp_path / "a.gguf", kind)
    assert np.array_equal(scored(file), scored(moe, quantization=None if kind == "bf16" else kind))
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize("model", ["tiny", "moe"])
def test_a_written_file_is_what_the_gguf_package_would_write(request, tmp_path, model):
    folder = request.getfixturevalue(model)
    save_gguf(folder, tmp_path / "theirs.gguf", lambda name: "BF16")
    ours, theirs = map(
        gguf.GGUFReader, (written(folder, tmp_path / "a.gguf", "bf16"), tmp_path / "theirs.gguf")
    )

    def tensors(reader):
        return {
            each.name: (each.tensor_type, list(each.shape), each.data.tobytes()) for each in reader.tensors
        }

    assert tensors(ours) == tensors(theirs)
    for key in theirs.fields.keys() - {"GGUF.kv_count"}:
        assert ours.fields[key].contents() == theirs.fields[key].contents(), key


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 128},
        {"rope_type": "yarn", "factor": 4.0},
        {"rope_type": "linear", "factor": 2.0},
    ],
    ids=lambda rope: rope["rope_type"],
)
def test_scaled_rope_survives(tiny, tmp_path, rope):
    folder = edited_copy(tiny, tmp_path / "model", rope_parameters=rope)
    actual = scored(written(folder, tmp_path / "a.gguf", "bf16"), dtype="float32")
    assert np.abs(actual - scored(folder, dtype="float32")).max() < 1e-4
    assert np.abs(actual - scored(tiny, dtype="float32")).max() > 0.01


def test_a_failure_leaves_the_old_file_and_nothing_else(wide, tmp_path):
    def spoil(weights):
        weights["model.layers.1.mlp.up_proj.weight"][3, 3] = torch.nan

    sources = {
        "up_proj.weight has a value that is not finite": copy_with_weights(wide, tmp_path / "nan", spoil),
        "config.json implies": edited_copy(wide, tmp_path / "shape", head_dim=32),
        "no place for this model's RoPE setting mscale": edited_copy(
            wide, tmp_path / "rope", rope_parameters={"rope_type": "yarn", "mscale": 2}
        ),
        "Q4_0 already": written(wide, tmp_path / "q4.gguf", "q4_0"),
        "of the model itself": (output := written(wide, tmp_path / "out.gguf", "bf16")),
    }
    before = (output.read_bytes(), set(tmp_path.iterdir()))
    for complaint, source in sources.items():
        done = livepath("quantize", source, "-o", output)
        assert done.exit_code == 1
        assert complaint in done.stderr
    assert (output.read_bytes(), set(tmp_path.iterdir())) == before
    assert "Cannot write" in livepath("quantize", wide, "-o", tmp_path / "absent/a.gguf").stderr
    with pytest.raises(ModelError, match="not finite"):
        LLM(tmp_path / "nan", quantization="q8_0")


def test_only_an_ordinary_file_outside_the_model_is_replaced(tiny, tmp_path):
    folder, alone = shutil.copytree(tiny, tmp_path / "folder"), tmp_path / "alone"
    alone.mkdir()
    written(tiny, alone / "m.gguf", "bf16")
    for model, output in ((folder, "model.safetensors"), (folder, "config.json"), (alone, "m.gguf")):
        assert "of the model itself" in livepath("quantize", model, "-o", model / output).stderr
    os.mkfifo(tmp_path / "pipe")
    for output in ("", tmp_path / "pipe", folder, f"{tmp_path}/new/"):
        assert "must name an ordinary file" in livepath("quantize", tiny, "-o", output).stderr
    (tmp_path / "link").symlink_to(folder / "beside.gguf")
    assert written(folder, tmp_path / "link", "bf16").is_symlink()
    assert gguf.GGUFReader(folder / "beside.gguf").fields["tokenizer.ggml.merges"].contents()  # for llama.cpp


def test_a_hangup_leaves_nothing(tmp_path):
    with subprocess.Popen([SCRIPTS / "livepath", "quantize", SMOL, "-o", tmp_path / "a.gguf"]) as process:
        eventually(lambda: any(tmp_path.iterdir()))
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGHUP, [])


def test_bench_reports_the_divergence(wide, tmp_path):
    (tmp_path / "text").write_text(text := "The quick brown fox jumps over the lazy dog.")
    params = SamplingParams(max_tokens=1, prompt_logprobs=-1, logprobs=-1)
    results = [open_llm(wide, quantization=kind).generate(text, params)[0] for kind in (None, "q4_0")]
    expected = mean_kl(*(table(each.prompt_logprobs[1:] + each.outputs[0].logprobs) for each in results))
    file = written(wide, tmp_path / "a.gguf", "q4_0")
    for arguments in ([wide, "-q", "q4_0"], [file, "--reference", wide]):
        report = livepath("bench", *arguments, "--quality", "--text", tmp_path / "text").stdout
        assert float(re.search(r"KL divergence: +(\S+)", report)[1]) == pytest.approx(expected, abs=1e-5)
    assert (
        "Tokens compared:      2048" in livepath("bench", wide, "--quality", "--kv-cache-dtype=q8_0").stdout
    )
    for flags in ([], ["-q", "q4_0", "--text", tmp_path / "text"]):
        assert "nothing to compare" in livepath("bench", file, "--quality", *flags).stderr


def test_a_real_model_keeps_its_tokenizer_and_its_answer(tmp_path):
    ours, original = LLM(written(SMOL, tmp_path / "a.gguf", "q8_0")), LLM(SMOL, quantization="q8_0")
    text = "It's 2024:\t  naïve  code\r\n\n    x=1.5e-3 🦊 你好<|im_end|> "
    assert ours.get_tokenizer().encode(text) == original.get_tokenizer().encode(text)
    turns, params = (
        [{"role": "user", "content": "What is the capital of France?"}],
        SamplingParams(temperature=0),
    )
    assert ours.chat(turns, params) == original.chat(turns, params)
    assert "Paris" in ours.chat(turns, params)[0].outputs[0].text
