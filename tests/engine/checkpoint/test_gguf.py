"""GGUF files through `LLM`. The oracle is the same weights, dequantised by `gguf`, in safetensors."""

import json
import math

import gguf
import numpy as np
import pytest

from livepath import LLM, SamplingParams
from livepath.errors import ModelError
from tests.engine.blocks import NATIVE_TYPES
from tests.engine.checkpoints import END, copy_with_weights, edited_copy, save_llama
from tests.engine.gguf_files import save_gguf, written
from tests.engine.probes import mean_kl, median_kl, open_llm, scored, weight_bytes

YARN_SCALE = 1 + 0.1 * math.log(4)


def assert_same_model(file, twin):
    assert np.abs(scored(file, dtype="float32") - scored(twin, dtype="float32")).max() < 1e-4


@pytest.mark.parametrize("kind", NATIVE_TYPES)
def test_each_type_stays_compressed(wide, tmp_path, kind):
    file = tmp_path / "model.gguf"
    twin, llm = save_gguf(wide, file, lambda name: kind), open_llm(file)
    assert_same_model(file, twin)
    # Only the activations' rounding is left. Another model's weights give more than 1.
    assert mean_kl(scored(twin, dtype="float32"), scored(llm)) < 0.01
    assert list(weight_bytes(llm)) == [kind]
    assert weight_bytes(llm)[kind] < (1.12 if kind in ("IQ2_XS", "NVFP4") else 1.1) * file.stat().st_size


def test_nvfp4_tensors_are_multiplied_by_their_scales(moe, tmp_path):
    by_expert = np.linspace(0.4, 1.3, json.loads((moe / "config.json").read_text())["num_local_experts"])
    scales = {"attn_k": [0.3], "attn_v": [1.7], "ffn_up_exps": by_expert}

    def add_scales(tensors):
        for name, values in scales.items():
            for kind in ("scale", "input_scale"):
                tensors[f"blk.0.{name}.{kind}"] = (np.float32(values), gguf.GGMLQuantizationType.F32)

    def apply_scales(weights):
        weights["model.layers.0.self_attn.k_proj.weight"] *= 0.3
        weights["model.layers.0.self_attn.v_proj.weight"] *= 1.7
        for up, scale in zip(
            weights["model.layers.0.block_sparse_moe.input_linear.weight"], by_expert, strict=True
        ):
            up[len(up) // 2 :] *= scale

    file = tmp_path / "model.gguf"
    unscaled = save_gguf(moe, file, lambda name: "NVFP4", edit=add_scales)
    twin, llm = copy_with_weights(unscaled, tmp_path / "twin", apply_scales), open_llm(file)
    assert_same_model(file, twin)
    assert (
        median_kl(scored(twin, dtype="float32"), scored(llm))
        < 0.01
        < median_kl(scored(unscaled), scored(llm))
    )
    assert "NVFP4" in weight_bytes(llm)


def test_experts_of_mixed_types(moe, tmp_path):
    kinds = {"attn_v": "Q6_K", "ffn_up_exps": "Q5_K", "ffn_down_exps": "IQ4_XS", "attn_output": "F16"}
    file = tmp_path / "model.gguf"
    twin = save_gguf(moe, file, lambda name: kinds.get(name.split(".")[-2], "Q4_K"))
    assert_same_model(file, twin)
    assert median_kl(scored(twin, dtype="float32"), scored(file)) < 0.01
    assert set(weight_bytes(LLM(file))) == {"Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "bfloat16"}


def test_a_type_with_no_kernel_is_expanded_with_one_warning(wide, tmp_path, caplog):
    file = tmp_path / "model.gguf"
    twin = save_gguf(wide, file, lambda name: "TQ2_0")
    assert np.array_equal(scored(file), scored(twin, dtype="bfloat16"))
    assert caplog.text.count("TQ2_0 has no kernel") == 1


def test_biases_and_the_tokenizer(tmp_path):
    folder = save_llama(tmp_path / "folder", attention_bias=True, mlp_bias=True)
    save_gguf(folder, tmp_path / "Model.GGUF", lambda name: "BF16", {"general.sampling.temp": 0.5})
    ours, theirs = LLM(tmp_path / "Model.GGUF"), LLM(folder)
    turns, params = [{"role": "user", "content": "é <|im_end|> 12"}], SamplingParams(seed=1, logprobs=3)
    assert ours.chat(turns, params) == theirs.chat(turns, params)
    assert ours.get_default_sampling_params().temperature == 0.5
    (ended,) = ours.generate("a", SamplingParams(logit_bias={END: 100}))
    assert ended.outputs[0].finish_reason == "stop"


@pytest.mark.parametrize(
    ("keys", "rope"),
    [
        ({"type": "linear", "factor": 2.0}, {"rope_type": "linear", "factor": 2.0}),
        ({"type": "none", "factor": 2.0}, {"rope_type": "default"}),
        (
            {"type": "yarn", "factor": 4.0, "original_context_length": 64},
            {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
        ),
    ],
)
def test_rope_scaling(tiny, tmp_path, keys, rope):
    save_gguf(
        tiny, tmp_path / "a.gguf", keys={f"llama.rope.scaling.{key}": each for key, each in keys.items()}
    )
    assert_same_model(tmp_path / "a.gguf", edited_copy(tiny, tmp_path / "scaled", rope_parameters=rope))


@pytest.mark.parametrize(
    ("key", "value", "scale"),
    [
        ("yarn_attn_factor", 1.0, YARN_SCALE),
        ("yarn_attn_factor", 1 / YARN_SCALE, 1.0),  # as in DeepSeek-R1-0528-Qwen3-8B
        ("yarn_attn_factor", YARN_SCALE, YARN_SCALE),
        ("attn_factor", 1.5, 1.5 * YARN_SCALE),
    ],
)
def test_an_attention_factor_multiplies_yarns_scale(tiny, tmp_path, key, value, scale):
    keys = {"type": "yarn", "factor": 4.0, "original_context_length": 64, key: value}
    file = tmp_path / "a.gguf"
    save_gguf(tiny, file, keys={f"llama.rope.scaling.{key}": each for key, each in keys.items()})
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    assert_same_model(
        file, edited_copy(tiny, tmp_path / "a", rope_parameters=rope | {"attention_factor": scale})
    )
    folder = edited_copy(tiny, tmp_path / "b", rope_parameters=rope | {"attn_factor": scale / YARN_SCALE})
    assert_same_model(file, folder)
    assert_same_model(file, written(folder, tmp_path / "b.gguf", "bf16"))


@pytest.mark.parametrize(
    ("text", "kind", "ends"), [("<|im_end|>", 1, True), ("</s>", 3, True), ("</s>", 1, False)]
)
def test_a_well_known_end_token_stops_whatever_its_type(tiny, tmp_path, text, kind, ends):
    tokens = [*json.loads((tiny / "tokenizer.json").read_text())["model"]["vocab"], "<|pad|>", "<end>", text]
    keys = {"tokens": tokens, "token_type": [1] * 256 + [3, 3, kind], "eos_token_id": END - 1}
    save_gguf(tiny, tmp_path / "a.gguf", keys={f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    llm = LLM(tmp_path / "a.gguf")
    (output,) = llm.generate("a", SamplingParams(logit_bias={END: 100}, max_tokens=2))[0].outputs
    assert (output.finish_reason, output.text) == (("stop", "") if ends else ("length", text * 2))
    assert (llm.get_tokenizer().encode(text) == [END]) == ends


def test_unusual_keys_mean_what_they_do_to_llama_cpp(moe, tmp_path):
    keys = {
        "{}.attention.scale": None,
        "{}.attention.key_length": None,
        "{}.residual_scale": 0.0,
        "{}.feed_forward_length": [256, 256],
        "general.unused": [[1], [2, 3]],
    }
    save_gguf(moe, tmp_path / "a.gguf", keys=keys)
    twin = edited_copy(moe, tmp_path / "plain", attention_multiplier=1 / 8, residual_multiplier=1)
    assert_same_model(tmp_path / "a.gguf", twin)


def test_rope_divisors(tiny, tmp_path):
    divisors = {"rope_freqs.weight": (np.full(12, 2, np.float32), gguf.GGMLQuantizationType.F32)}
    save_gguf(tiny, tmp_path / "a.gguf", edit=lambda tensors: tensors.update(divisors))
    linear = {"rope_type": "linear", "factor": 2.0}
    assert_same_model(tmp_path / "a.gguf", edited_copy(tiny, tmp_path / "scaled", rope_parameters=linear))


def test_a_split_model_opens_from_any_part_or_its_folder(tiny, tmp_path):
    save_gguf(tiny, tmp_path / "m-Q8_0.gguf", split_max_tensors=8)
    parts = sorted(tmp_path.glob("*.gguf"))
    assert len(parts) == 3
    for name in (parts[0], parts[2], tmp_path, f"{tmp_path}:q8_0"):
        assert np.array_equal(scored(name), scored(tiny))
    with pytest.raises(ModelError, match="must keep their names"):
        LLM(parts[0].rename(tmp_path / "alone.gguf"))
    with pytest.raises(ModelError, match=f"{parts[0].name} is missing"):
        LLM(parts[1])
    with pytest.raises(ModelError, match=r"several GGUF files; name one of them: alone\.gguf, m-Q8_0-00001"):
        LLM(tmp_path)


def test_a_sentencepiece_vocabulary_joins_by_score(tiny, tmp_path):
    words = {"▁": -9, "a": -9, "b": -9, "ab": -2, "▁a": -1, "▁ab": -5, "bb": 0}
    names = ["<unk>", "<s>", *words, *(f"<0x{byte:02X}>" for byte in range(250))]
    keys = {
        "model": "llama",
        "tokens": names,
        "scores": [0.0, 0.0, *map(float, words.values()), *[0.0] * 250],
        "token_type": [2, 3, *[1] * len(words), *[6] * 250],
        "bos_token_id": 1,
    }
    save_gguf(tiny, tmp_path / "a.gguf", keys={f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    tokenizer = LLM(tmp_path / "a.gguf").get_tokenizer()
    token_ids = tokenizer.encode("abb abé")
    assert [names[each] for each in token_ids] == ["<s>", "▁a", "bb", "▁ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(token_ids, skip_special_tokens=True) == "abb abé"
