"""A stop string is found outside the engine, which may have run ahead of it."""

import pytest

from livepath import SamplingParams
from livepath.config import EngineSettings
from livepath.outputs.choice import choices_for
from livepath.outputs.processor import OutputProcessor
from livepath.outputs.results import request_output
from livepath.runtime.loading import load_engine
from tests.engine.server.scripted import save_scripted


@pytest.mark.parametrize("lag", [1, 3, 20])
def test_the_result_and_the_metrics_do_not_depend_on_how_late_it_is_found(tmp_path, lag):
    engine = load_engine(str(save_scripted(tmp_path)), EngineSettings(max_model_len=64, threads=1))
    processor, outputs = engine.processor, OutputProcessor(engine.metrics, engine.abort)
    params = SamplingParams(temperature=0, stop="own", logprobs=1, max_tokens=10, ignore_eos=True)
    choices = choices_for(processor.request(processor.text_prompt("@fox"), params), processor.tokenizer)
    engine.add(outputs.add(choices))
    while engine.has_work:
        outputs.process([update for _ in range(lag) if engine.has_work for update in engine.step()])

    assert choices[0].sequence.generated == min(max(lag, 2), 10)
    (output,) = request_output("0", choices, processor.tokenizer).outputs
    assert (output.text, output.finish_reason, output.stop_reason) == ("The quick br", "stop", "own")
    assert len(output.token_ids) == len(output.logprobs) == 2
    counted = {
        (sample.name, sample.labels.get("finished_reason")): sample.value
        for family in engine.metrics.registry.collect()
        for sample in family.samples
    }
    assert counted["vllm:generation_tokens_total", None] == 2
    assert [counted["vllm:request_success_total", why] for why in ("stop", "length", "abort")] == [1, 0, 0]
