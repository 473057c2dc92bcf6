"""vLLM's engine flags, as keywords of `LLM`."""

import json
import shutil

import psutil
import pytest

from livepath import LLM, SamplingParams
from livepath.errors import RequestError, SettingsError
from tests.engine.checkpoints import edited_copy, random_prompt
from tests.engine.runtime.test_batch_invariance import BLOCK_BYTES


def test_another_tokenizer_with_its_template(tiny, tmp_path):
    shutil.copy(tiny / "tokenizer_config.json", tmp_path)
    (tmp_path / "tokenizer.json").write_text(
        (tiny / "tokenizer.json").read_text().replace("<|pad|>", "<new>")
    )
    (tmp_path / "chat_template.jinja").write_text("<new>{{ messages[0].content }}")
    assert LLM(tiny, tokenizer=tmp_path).chat([{"role": "user"}])[0].prompt_token_ids == [256]


def test_hf_overrides(tiny):
    with pytest.raises(RequestError, match="maximum context length is 20 tokens"):
        LLM(tiny, hf_overrides={"max_position_embeddings": 20}).generate([random_prompt(20)])


def test_where_sampling_defaults_come_from(tiny, tmp_path):
    model = edited_copy(tiny, tmp_path / "model", "generation_config.json", top_k=3, temperature=0.5)
    (tmp_path / "generation_config.json").write_text(json.dumps({"top_k": 7}))

    def defaults(**settings):
        params = LLM(model, **settings).get_default_sampling_params()
        return params.top_k, params.temperature

    assert defaults(override_generation_config={"top_k": 5}) == (5, 0.5)
    assert defaults(generation_config="vllm") == (0, 1)
    assert defaults(generation_config=tmp_path) == (7, 1)


def test_max_new_tokens_caps_every_request(tiny):
    llm = LLM(tiny, override_generation_config={"max_new_tokens": 3})
    (output,) = llm.generate("a", SamplingParams(max_tokens=9, ignore_eos=True))[0].outputs
    assert (len(output.token_ids), output.finish_reason) == (3, "length")


def test_memory_utilization_is_a_share_of_all_memory_less_what_is_held(tiny, monkeypatch, caplog):
    machine, held = psutil.virtual_memory(), psutil.Process().memory_info()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine._replace(total=100 * BLOCK_BYTES))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: held._replace(rss=45 * BLOCK_BYTES))
    LLM(tiny, gpu_memory_utilization=0.5)
    assert "shrinks from 1024 to 80" in caplog.text
    with pytest.raises(SettingsError, match=r"--gpu-memory-utilization 0\.4 leaves"):
        LLM(tiny, gpu_memory_utilization=0.4)


def test_harmless_flags_warn(tiny, caplog):
    LLM(tiny, block_size=16, tensor_parallel_size=1)
    assert "no effect" not in caplog.text
    LLM(
        tiny,
        trust_remote_code=True,
        block_size=64,
        cpu_offload_gb=1,
        swap_space=4,
        enable_chunked_prefill=False,
    )
    assert caplog.text.count("has no effect") == 5


@pytest.mark.parametrize(
    "bad",
    [
        {"tensor_parallel_size": 0},
        {"cpu_offload_gb": 1, "device": "cuda"},
        {"gpu_memory_utilization": 1.5},
        {"gpu_memory_utilization": float("nan")},
        {"tool_call_parser": "internlm"},
        {"reasoning_parser": "hunyuan_a13b"},
        {"hf_overrides": [1]},
        {"generation_config": "nowhere"},
    ],
    ids=str,
)
def test_what_cannot_be_done_is_refused_by_name(tiny, bad):
    with pytest.raises(SettingsError, match=next(iter(bad)).replace("_", "-")):
        LLM(tiny, **bad)


@pytest.mark.parametrize(
    ("limit", "within", "beyond"),
    [
        ("max_choices", {"n": 2}, {"n": 3}),
        ("max_stop_strings", {"stop": ["a", "b"]}, {"stop": ["a", "b", "c"]}),
        ("max_stop_length", {"stop": "ab"}, {"stop": "abc"}),
        ("max_stop_token_ids", {"stop_token_ids": [1, 2]}, {"stop_token_ids": [1, 2, 3]}),
    ],
)
def test_each_limit_is_a_setting(tiny, limit, within, beyond):
    llm = LLM(tiny, **{limit: 2})
    assert llm.generate("a", SamplingParams(**within))
    with pytest.raises(RequestError, match=limit.replace("_", "-")):
        llm.generate("a", SamplingParams(**beyond))
