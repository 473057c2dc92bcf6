"""What a checkpoint or an override states is honoured or refused, and never dropped."""

import json

import numpy as np
import pytest

from livepath import LLM, SamplingParams
from livepath.errors import ModelError, SettingsError
from tests.engine.checkpoints import END, edited_copy
from tests.engine.families import family_folder
from tests.engine.gguf_files import written
from tests.engine.probes import run, scored

GENERATION = "generation_config.json"
CHUNKS = {"chunk_size": 64, "local_size": 16}


def test_do_sample_false_is_greedy_in_a_folder_and_its_gguf(tiny, tmp_path):
    folder = edited_copy(tiny, tmp_path / "model", GENERATION, do_sample=False, temperature=0.9)
    greedy, done = (
        run("livepath", "chat", *arguments, "--max-tokens=12", input="hi")
        for arguments in ([tiny, "--temperature=0"], [folder])
    )
    assert (done.returncode, done.stdout) == (0, greedy.stdout), done.stderr
    assert LLM(written(folder, tmp_path / "a.gguf", "bf16")).get_default_sampling_params().temperature == 0


@pytest.mark.parametrize(
    ("stated", "overrides", "temperature"),
    [
        (False, {"top_k": 3}, 0),
        (False, {"temperature": 0.5}, 0.5),
        (False, {"do_sample": True}, 0.9),
        (True, {"do_sample": False, "temperature": 0.5}, 0),
        (None, {}, 0.9),
    ],
)
def test_overrides_of_do_sample(tiny, tmp_path, stated, overrides, temperature):
    folder = edited_copy(tiny, tmp_path, GENERATION, do_sample=stated, temperature=0.9)
    llm = LLM(folder, override_generation_config=overrides)
    assert llm.get_default_sampling_params().temperature == temperature


def test_stop_strings_suppressed_tokens_and_the_default_length(tiny, tmp_path):
    (first,) = LLM(tiny).generate("a", SamplingParams(temperature=0, max_tokens=1))[0].outputs[0].token_ids
    stated = {
        "do_sample": False,
        "suppress_tokens": [first, END],
        "stop_strings": ["zzz"],
        "max_new_tokens": 3,
    }
    llm = LLM(edited_copy(tiny, tmp_path, GENERATION, **stated))
    assert first not in llm.generate("a")[0].outputs[0].token_ids
    assert llm.get_default_sampling_params().stop == ["zzz"]
    for limit, length in ((None, 3), (5, 5)):
        (result,) = llm.generate("a", SamplingParams(max_tokens=limit, ignore_eos=True))
        assert len(result.outputs[0].token_ids) == length


def test_min_new_tokens_is_the_default_of_min_tokens(tiny, tmp_path):
    (first,) = LLM(tiny).generate("a", SamplingParams(temperature=0, max_tokens=1))[0].outputs[0].token_ids

    def generated(least):
        stated = {"do_sample": False, "eos_token_id": first, "min_new_tokens": least}
        llm = LLM(edited_copy(tiny, tmp_path / str(least), GENERATION, **stated))
        return llm.generate("a")[0].outputs[0].token_ids

    assert generated(0) == [first]
    assert generated(1)[0] != first
    assert len(generated(99)) == 16, "the default max_tokens wins over a larger default minimum"
    with pytest.raises(ModelError, match="min_new_tokens must be an integer"):
        generated(-1)


@pytest.mark.parametrize(("key", "on", "off"), [("num_beams", 4, 1), ("no_repeat_ngram_size", 3, 0)])
def test_an_unsupported_way_to_decode_is_refused_until_it_is_overridden(tiny, tmp_path, key, on, off):
    LLM(edited_copy(tiny, tmp_path / "off", GENERATION, **{key: off}))
    folder = edited_copy(tiny, tmp_path / "on", GENERATION, **{key: on})
    with pytest.raises(ModelError, match=f"{key} is not supported") as refusal:
        LLM(folder)
    LLM(folder, override_generation_config=json.loads(str(refusal.value).split("'")[-2]))


def test_an_unsupported_option_that_changes_nothing_is_taken(tiny, tmp_path):
    idle = {"min_length": 1, "penalty_alpha": 0.6, "do_sample": True}
    folder = edited_copy(tiny, tmp_path, GENERATION, **idle)
    assert LLM(folder).generate("a")[0].outputs[0].token_ids
    for change, key in (({"min_length": 2}, "min_length"), ({"do_sample": False}, "penalty_alpha")):
        with pytest.raises((ModelError, SettingsError), match=f"{key} is not supported"):
            LLM(folder, override_generation_config=change)


@pytest.mark.parametrize(
    ("setting", "overrides", "message"),
    [
        ("override_generation_config", {"temprature": 0}, "'temprature'. Did you mean temperature?"),
        ("override_generation_config", {"typical_p": 0.5}, "typical_p is not supported"),
        ("override_generation_config", {"do_sample": "no"}, "true or false"),
        ("hf_overrides", {"rope_scalling": {}}, "rope_scalling.*Did you mean rope_scaling?"),
        ("hf_overrides", {"text_config": {"sliding_window": 8}}, "sliding_window, which this model does not"),
        ("hf_overrides", {"rope_scaling": {"type": "yarn", "factr": 2}}, r"rope_scaling\.factr.*mean factor"),
    ],
)
def test_an_override_that_nothing_reads_is_refused(tiny, setting, overrides, message):
    with pytest.raises(SettingsError, match=message):
        LLM(tiny, **{setting: overrides})


def test_the_server_names_an_unknown_override(tiny):
    done = run("serve", tiny, "--port=0", "--hf-overrides", '{"max_position_embedding": 20}')
    assert done.returncode != 0
    assert "Did you mean max_position_embeddings?" in done.stderr


@pytest.mark.parametrize(
    ("family", "stated", "key"),
    [
        ("qwen3", {"is_causal": False}, "is_causal"),
        ("qwen3", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen3", {"rope_scaling": {"factor": 4.0}}, "needs a rope_type"),
        ("qwen3", {"rope_scaling": {"type": "yarn", "extrapolation_factor": 0.5}}, "extrapolation_factor"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
        ("deepseek-v2", {"norm_topk_prob": True}, "norm_topk_prob"),
    ],
)
def test_a_config_key_that_is_not_supported_is_refused(tmp_path, family, stated, key):
    with pytest.raises(ModelError, match=key):
        LLM(edited_copy(family_folder(family), tmp_path, **stated))


def test_dual_chunk_attention_limits_the_context_to_where_it_is_plain(tiny, tmp_path, caplog):
    folder = edited_copy(tiny, tmp_path / "model", dual_chunk_attention_config=CHUNKS)
    assert np.array_equal(scored(folder), scored(tiny))
    assert "limited to 48 tokens" in caplog.text
    for model in (folder, written(folder, tmp_path / "a.gguf", "bf16")):
        with pytest.raises(ValueError, match="maximum context length is 48 tokens"):
            scored(model, 60)
    with pytest.raises(SettingsError, match=r"limit of 48.*dual_chunk_attention_config"):
        LLM(folder, max_model_len=49)
