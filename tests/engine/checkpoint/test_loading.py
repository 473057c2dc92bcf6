import shutil

import pytest
import torch

from livepath import LLM, SamplingParams
from livepath.errors import ModelError
from tests.engine.checkpoints import copy_with_weights, edited_copy, save_llama


def answer(folder):
    result = LLM(folder).chat([{"role": "user", "content": "é"}], SamplingParams(temperature=0))[0]
    return result.prompt_token_ids, result.outputs


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tiny, tmp_path, encoding):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    for file in [*tmp_path.glob("*.json"), *tmp_path.glob("*.jinja")]:
        file.write_bytes(file.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    (tmp_path / "model.safetensors").rename(tmp_path / "Weights.SafeTensors")
    assert answer(tmp_path) == answer(tiny)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        (
            {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]},
            "unsupported architecture GPT2LMHeadModel",
        ),
        ({"architectures": ["LlamaForSequenceClassification"]}, "classifier with 2 labels"),
        ({"quantization_config": {"quant_method": "hqq"}}, "quant_method is .hqq"),
        ({"hidden_act": "gelu"}, "hidden_act.*'gelu'"),
        ({"hidden_size": None}, "hidden_size: Field required"),
        ({"num_hidden_layers": -1}, "num_hidden_layers"),
        ({"num_key_value_heads": 4}, "multiple of num_key_value_heads"),
        ({"head_dim": 25}, "must be even"),
        ({"head_dim": 1024}, "up to 512 dimensions"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "longrope"),
        (
            {"intermediate_size": 99},
            r"gate_proj.weight has shape \[100, 72\], but config.json implies \[99, 72\]",
        ),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "model.layers.1.* has no place"),
    ],
)
def test_a_config_that_cannot_be_run(tiny, tmp_path, changes, complaint):
    with pytest.raises(ModelError, match=complaint):
        LLM(edited_copy(tiny, tmp_path, **changes))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [None, 0, 0.001, 0.5, 0.99])
def test_a_missing_or_truncated_file_is_named(tiny, tmp_path, name, kept):
    file = shutil.copytree(tiny, tmp_path / "model") / name
    if kept is None:
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(ModelError, match=name):
        LLM(file.parent)


def test_a_missing_shard_is_named(tmp_path):
    shard = sorted(save_llama(tmp_path, max_shard_size="40KB").glob("*.safetensors"))[1]
    shard.unlink()
    with pytest.raises(ModelError, match=f"{shard.name} is missing"):
        LLM(tmp_path)


def test_an_index_cannot_point_outside_its_folder(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "a.safetensors")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../a.safetensors"}}')
    with pytest.raises(ModelError, match="files in its folder"):
        LLM(folder)


def test_integer_weights_are_refused(tiny, tmp_path):
    def quantise(weights):
        weights["lm_head.weight"] = weights["lm_head.weight"].to(torch.int8)

    with pytest.raises(ModelError, match=r"lm_head\.weight is torch\.int8"):
        LLM(copy_with_weights(tiny, tmp_path, quantise))


def test_saved_rotary_frequencies_are_ignored(tiny, tmp_path):
    extra = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(12)}
    assert answer(copy_with_weights(tiny, tmp_path, lambda weights: weights.update(extra))) == answer(tiny)
