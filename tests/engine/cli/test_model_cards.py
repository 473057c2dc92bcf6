"""The `vllm serve` lines of model cards run, unless a flag would change the answers."""

import pytest

from livepath import LLM, SamplingParams, StructuredOutputsParams
from livepath.config import EngineSettings
from livepath.errors import RequestError, SettingsError
from tests.engine.checkpoint.test_fp8 import saved
from tests.engine.cli.test_serve_flags import parsed, refusal
from tests.engine.gguf_files import save_gguf
from tests.engine.probes import scored


@pytest.mark.parametrize(
    "flags",
    [
        "--enable-reasoning --reasoning-parser deepseek_r1",
        "--tokenizer_mode mistral --config_format mistral --load_format mistral --tool-call-parser mistral",
        "--limit_mm_per_prompt image=10 --allowed-local-media-path / --mm-encoder-tp-mode data",
        "--language-model-only --enable-expert-parallel --no-enable-flashinfer-autotune -pp 1 -O3",
        '--media-io-kwargs {"video":{"num_frames":-1}} -cc.cudagraph_mode=PIECEWISE --task generate',
        "--attention-config.backend FLASHINFER --performance-mode throughput --max-log-len 100",
        "--ignore-patterns original/** --long-prefill-token-threshold 512 --cuda-graph-sizes 1 2 4",
    ],
)
def test_flags_that_change_nothing_are_taken_with_a_warning(flags, caplog):
    assert parsed(f"{flags} M")["model"] == "M"
    assert "has no effect" in caplog.text


def test_no_flag_is_warned_of_unless_it_is_given(caplog):
    parsed("M")
    assert "has no effect" not in caplog.text


def test_a_flag_may_be_cut_short():
    assert (
        parsed("--tensor-parallel 2 M --max-num-seq 8").items()
        >= {"tensor_parallel_size": 2, "max_num_seqs": 8}.items()
    )
    assert "No such option" in refusal("M", "--max-num", 8)


@pytest.mark.parametrize("flag", ["--load-format=dummy", "--logprobs-mode=processed_logprobs"])
def test_a_value_that_would_change_the_answers_is_refused(flag):
    assert "can only be" in refusal("M", flag)


def test_quantization_may_name_how_the_checkpoint_is_stored(tiny, tmp_path):
    save_gguf(tiny, tmp_path / "a.gguf")
    stored = {"fp8": saved("qwen3", tmp_path)[0], "gguf": tmp_path / "a.gguf"}
    for name, model in stored.items():
        assert parsed(f"M -q {name.upper()}")["quantization"] == name
        assert (scored(model, quantization=name) == scored(model)).all()
        for other in {tiny, *stored.values()} - {model}:
            with pytest.raises(SettingsError, match=f"{name} needs a checkpoint that is stored that way"):
                LLM(other, quantization=name)
    assert "stored that way" in refusal(tiny, "--port=0", "--quantization=fp8")


def test_the_config_of_structured_outputs(tiny, caplog):
    config = parsed("M --structured-outputs-config.backend xgrammar")["structured_outputs_config"]
    llm = LLM(tiny, structured_outputs_config=config | {"disable_any_whitespace": True})
    assert "--structured-outputs-config.backend has no effect" in caplog.text
    schema = StructuredOutputsParams(json={"properties": {"a": {"const": [1, 2]}}, "required": ["a"]})
    outputs = llm.generate("a", SamplingParams(n=8, max_tokens=99, structured_outputs=schema))[0].outputs
    assert {output.text for output in outputs} == {'{"a": [1, 2]}'}
    assert EngineSettings(structured_outputs_config={"reasoning_parser": "qwen3"}).reasoning_parser == "qwen3"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--structured-outputs-config.enable_in_reasoning true", "cannot set enable_in_reasoning"),
        ("--structured-outputs-config.bakend x", "unknown key 'bakend'"),
        ("--structured-outputs-config.reasoning_parser x", "(--reasoning-parser) must be one of"),
        ("--structured-outputs-config.reasoning_parser qwen3 --reasoning-parser glm45", "disagree"),
        ("--hf-token $HF_TOKEN", "(--hf-token) names a variable"),
    ],
)
def test_what_a_card_s_flag_cannot_do_is_refused(flags, complaint):
    assert complaint in refusal("M", *flags.split())


def test_rope_flags_are_overrides(tiny):
    rope = {"rope_scaling": {"rope_type": "linear", "factor": 4.0}, "rope_theta": 500.0}
    assert parsed('M --rope-scaling {"factor":4}')["rope_scaling"] == {"factor": 4}
    assert (scored(tiny, **rope) == scored(tiny, hf_overrides=rope)).all()
    assert (scored(tiny, **rope) != scored(tiny)).any()
    with pytest.raises(SettingsError, match="disagree"):
        LLM(tiny, rope_theta=500, hf_overrides={"rope_theta": 600})


def test_the_python_api_takes_the_same_and_drops_no_input(tiny):
    llm = LLM(tiny, tokenizer_mode="auto", limit_mm_per_prompt={"image": 0}, disable_log_stats=True)
    assert llm.generate({"prompt": "a", "multi_modal_data": {}})[0].outputs[0].token_ids
    with pytest.raises(RequestError, match="multi_modal_data"):
        llm.generate({"prompt": "a", "multi_modal_data": {"image": b""}})
