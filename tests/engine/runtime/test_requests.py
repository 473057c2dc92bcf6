"""What a request may ask of the scheduler, and what it learns from it."""

import pytest

from livepath import LLM, SamplingParams
from livepath.config import EngineSettings
from livepath.errors import ContextLengthError, GenerationError, RequestError
from livepath.outputs.choice import choices_for
from livepath.outputs.processor import OutputProcessor
from livepath.runtime.loading import load_engine
from tests.engine.checkpoints import random_prompt
from tests.engine.probes import metric
from tests.engine.runtime.test_batch_invariance import BLOCK_BYTES


def choice_of(engine, seed, tokens, priority=0):
    processor, params = engine.processor, SamplingParams(max_tokens=tokens, ignore_eos=True)
    request = processor.request(processor.token_prompt(random_prompt(20, seed)), params, priority)
    return choices_for(request, processor.tokenizer)[0]


def finish_order(engine, outputs):
    order = []
    while engine.has_work:
        order += [delta.choice for delta in outputs.process(engine.step()) if delta.finish_reason]
    return order


def test_a_lower_priority_number_runs_first(tiny):
    llm, params = LLM(tiny, max_num_seqs=1), SamplingParams(max_tokens=1)
    # Whichever runs first is the one that finds nothing cached.
    results = llm.generate([random_prompt(20)] * 3, params, priority=[1, -1, -1])
    assert [result.num_cached_tokens for result in results] == [16, 0, 16]


def test_the_least_urgent_sequence_is_the_one_preempted(tiny):
    engine = load_engine(str(tiny), EngineSettings(kv_cache_memory_bytes=5 * BLOCK_BYTES))
    outputs = OutputProcessor(engine.metrics, engine.abort)
    engine.add(outputs.add([earlier := choice_of(engine, 1, 50, priority=1)]))
    outputs.process(engine.step())
    engine.add(outputs.add([urgent := choice_of(engine, 2, 50)]))
    assert finish_order(engine, outputs) == [urgent, earlier]
    first, second = earlier.stats, urgent.stats
    assert (
        first.arrived_at < earlier.sequence.scheduled_at < first.first_token_at < urgent.sequence.scheduled_at
    )
    assert second.first_token_at < second.last_token_at < first.last_token_at


def test_a_prefix_is_shared_only_under_the_same_salt(llm):
    def cached(salt):
        return llm.generate({"prompt": "a" * 40, "cache_salt": salt})[0].num_cached_tokens

    assert [cached(salt) for salt in ("one", None, "two", "one", None)] == [0, 0, 0, 32, 32]
    with pytest.raises(RequestError, match="cache_salt"):
        cached("")


def test_a_failure_in_one_sequence_s_text_ends_only_that_one(tiny):
    engine = load_engine(str(tiny), EngineSettings())
    outputs = OutputProcessor(engine.metrics, engine.abort)
    broken, other = choice_of(engine, 1, 5), choice_of(engine, 2, 5)
    broken.token_bytes = None
    engine.add(outputs.add([broken, other]))
    assert finish_order(engine, outputs) == [broken, other]
    assert isinstance(broken.error, GenerationError) and len(other.token_ids) == 5
    assert broken.sequence.generated == 1


def test_an_overlong_prompt_is_refused_with_its_length_and_a_long_answer_clamped(tiny):
    llm = LLM(tiny, max_model_len=32)
    with pytest.raises(ContextLengthError) as refusal:
        llm.generate("a" * 40)
    assert (refusal.value.tokens, refusal.value.limit) == (40, 32)
    (result,) = llm.generate("a" * 30, SamplingParams(max_tokens=99, ignore_eos=True))
    assert len(result.outputs[0].token_ids) == 2
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0
