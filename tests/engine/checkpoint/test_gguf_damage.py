"""Whatever is wrong with a GGUF file, the user gets a message and the kernels get nothing unsafe."""

import contextlib
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livepath import LLM, SamplingParams
from livepath.errors import LivepathError, ModelError
from tests.engine.checkpoints import MOE, save_llama
from tests.engine.gguf_files import save_gguf

Type = gguf.GGMLQuantizationType


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16}
    return save_llama(tmp_path_factory.mktemp("small"), **shape, **MOE, num_hidden_layers=1)


@pytest.fixture(scope="module")
def file(small, tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "clean.gguf"
    save_gguf(small, path, lambda name: "Q4_0")
    return path


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"general.architecture": "mamba"}, "unsupported architecture mamba"),
        ({"general.alignment": 24}, "not a power of two"),
        ({"{}.block_count": None}, "GGUF metadata.*granitemoe.block_count: Field required"),
        ({"{}.block_count": 2**31 - 1}, "block_count: Input should be less than"),
        ({"{}.block_count": 9999}, "no tensor blk.1.attn_norm"),
        ({"{}.attention.head_count": [2, 4]}, "attention.head_count"),
        ({"{}.expert_used_count": 8}, "at most num_local_experts"),
        ({"{}.feed_forward_length": 64}, r"blk.0.ffn_gate_exps.weight has shape \[7, 32, 32\]"),
        ({"{}.rope.dimension_count": 8}, "rope.dimension_count of 8"),
        ({"{}.rope.scaling.type": "longrope"}, "longrope"),
        ({"{}.logit_scale": float("nan")}, "logit_scale"),
        ({"{}.rope.scaling.attn_factor": 1.5}, "attn_factor is not supported"),
        ({"tokenizer.ggml.tokens": None}, "tokenizer.ggml.tokens"),
        ({"tokenizer.ggml.token_type": [1, 1]}, "2 entries for 259 tokens"),
        ({"tokenizer.ggml.model": "rwkv"}, "'rwkv' is not supported"),
        ({"tokenizer.ggml.pre": "novel"}, "'novel' is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_metadata_that_cannot_be_run(small, tmp_path, keys, complaint):
    save_gguf(small, tmp_path / "a.gguf", keys=keys)
    with pytest.raises(ModelError, match=complaint):
        LLM(tmp_path / "a.gguf")


@pytest.mark.parametrize(
    ("label", "data", "kind", "complaint"),
    [
        ("blk.0.attn_v.weight", np.zeros((32, 32), np.int8), Type.I8, "type I8, which is not supported"),
        ("blk.0.attn_sinks.weight", np.zeros(2, np.float32), Type.F32, "attn_sinks.weight has no place"),
        ("rope_freqs.weight", np.ones(3, np.float32), Type.F32, "needs 8 divisors, not 3"),
    ],
)
def test_a_tensor_that_cannot_be_run(small, tmp_path, label, data, kind, complaint):
    save_gguf(small, tmp_path / "a.gguf", edit=lambda tensors: tensors.update({label: (data, kind)}))
    with pytest.raises(ModelError, match=complaint):
        LLM(tmp_path / "a.gguf")


@pytest.mark.parametrize(
    ("after", "skip", "packed", "complaint"),
    [
        (b"", 0, b"GGML", "not a GGUF file"),
        (b"GGUF", 0, struct.pack(">I", 3), "big-endian"),
        (b"GGUF", 0, struct.pack("<I", 1), "has version 1"),
        (b"GGUF", 4, struct.pack("<Q", 2**63), "claims 9223372036854775808 tensors"),
        (b"GGUF", 20, struct.pack("<Q", 2**62), "header runs past"),
        (b"ggml.tokens", 8, struct.pack("<Q", 2**40), "limit for all arrays"),
        (b"ggml.tokens", 4, struct.pack("<IQ", 9, 1) * 10, "nested more than 8"),
        (b"attn_v.weight", 0, struct.pack("<I", 5), "has 5 axes"),
        (b"attn_v.weight", 4, struct.pack("<Q", 33), "not whole Q4_0 blocks"),
        (b"attn_v.weight", 4, struct.pack("<QQ", 2**32, 2**32), "attn_v.weight ends at byte"),
        (b"attn_v.weight", 20, struct.pack("<I", 999), "unknown type number 999"),
        (b"attn_v.weight", 24, struct.pack("<Q", 0), "overlaps another"),
        (b"attn_v.weight", 24, struct.pack("<Q", 2**64 - 32), "attn_v.weight ends at byte"),
        (b"attn_v.weight", -8, b"k", "attn_k.weight twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_count_offset_or_size(file, tmp_path, after, skip, packed, complaint):
    data = bytearray(file.read_bytes())
    at = data.index(after) + len(after) + skip
    data[at : at + len(packed)] = packed
    (tmp_path / "a.gguf").write_bytes(data)
    with pytest.raises(ModelError, match=complaint):
        LLM(tmp_path / "a.gguf")


@pytest.mark.parametrize("kept", [0, 0.0003, 0.05, 0.5, 0.99])
def test_a_truncated_file_is_named(file, tmp_path, kept):
    (tmp_path / "cut.gguf").write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(ModelError, match=r"cut\.gguf is (truncated|not a GGUF file)"):
        LLM(tmp_path / "cut.gguf")


@pytest.fixture(scope="module")
def fields(file):
    """The place and size of each number in the header, bar most of the vocabulary's."""
    reader, places = gguf.GGUFReader(file), []
    for field in [*reader.fields.values(), *(tensor.field for tensor in reader.tensors)]:
        at = field.offset
        for part in field.parts[:8]:
            places.append((at, min(part.nbytes, 8)))
            at += part.nbytes
    return places


NUMBERS = st.sampled_from([0, 1, 2, 3, 8, 9, 12, 14, 30, 32, 255, 2**31, 0x7FC00000, 2**32 - 1, 2**64 - 1])


@settings(max_examples=5 * settings().max_examples)
@given(data=st.data(), dtype=st.sampled_from(["auto", "float32"]))
def test_fuzzing(file, fields, data, dtype):
    damaged = bytearray(file.read_bytes())
    anywhere = st.tuples(st.integers(0, len(damaged) - 8), st.integers(1, 8))
    for at, size in data.draw(st.lists(st.sampled_from(fields) | anywhere, min_size=1, max_size=3)):
        damaged[at : at + size] = data.draw(NUMBERS | st.integers(0, 2**64 - 1)).to_bytes(8, "little")[:size]
    file.with_name("fuzzed.gguf").write_bytes(damaged)
    with contextlib.suppress(LivepathError):
        llm = LLM(file.with_name("fuzzed.gguf"), threads=1, dtype=dtype, kv_cache_memory_bytes=1 << 20)
        (result,) = llm.chat([{"role": "user", "content": "é 1"}], SamplingParams(max_tokens=3, logprobs=0))
        assert np.isfinite(result.outputs[0].cumulative_logprob)
