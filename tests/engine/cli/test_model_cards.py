"""The `vllm serve` lines of model cards run, unless a flag would change the answers."""

import pytest

from livepath import LLM
from livepath.errors import RequestError, SettingsError
from tests.engine.cli.test_serve_flags import parsed, refusal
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


@pytest.mark.parametrize(
    "flag", ["--load-format=dummy", "--task=embed", "--logprobs-mode=processed_logprobs"]
)
def test_a_value_that_would_change_the_answers_is_refused(flag):
    assert "can only be" in refusal("M", flag)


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
