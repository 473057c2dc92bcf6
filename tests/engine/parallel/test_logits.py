import numpy as np
import pytest

from tests.engine.checkpoint.family_files import as_logprobs, prompt_logprobs
from tests.engine.checkpoints import MOE, WIDE, random_prompt, save_llama
from tests.engine.families import family_folder, prompt_logits
from tests.engine.gguf_files import save_gguf
from tests.engine.parallel.probes import FLOAT32_BOUND, NATIVE_BOUND, prompt_and_answer
from tests.engine.probes import divergences, every_logprob, logprobs, metric, open_llm, weight_bytes

# Two ranks get two of its KV heads and one.
UNEVEN = {"num_key_value_heads": 3, "attention_bias": True, "mlp_bias": True}


def test_two_ranks_agree_with_one_and_replay_between_collectives(tmp_path):
    model = save_llama(tmp_path, **UNEVEN)
    one, two = open_llm(model), open_llm(model, tensor_parallel_size=2)
    assert np.abs(prompt_and_answer(two) - prompt_and_answer(one)).max() < NATIVE_BOUND
    for rank in "01":
        share = metric(two, "livepath:rank_weight_bytes", rank=rank) / metric(one, "livepath:weight_bytes")
        assert 0.4 < share < 0.65

    before = {name: metric(two, f"livepath:{name}_total") for name in ("graph_replays", "collectives")}
    two.generate([[5]], every_logprob(10))
    assert metric(two, "livepath:graph_replays_total") - before["graph_replays"] == 10
    # The embedding, two for each layer, and to the head and back.
    assert metric(two, "livepath:collectives_total") - before["collectives"] == 10 * (1 + 2 * 2 + 2)


def test_three_ranks_do_not_depend_on_company_or_drafts(tmp_path):
    small = {"max_num_batched_tokens": 24, "spec_method": "ngram", "spec_tokens": 3}
    model = save_llama(tmp_path, **UNEVEN)
    llm = open_llm(model, tensor_parallel_size=3, **small)
    prompts = [random_prompt(length, seed=length) * 3 for length in (2, 9, 20)]
    together = llm.generate(prompts, every_logprob(12))
    for prompt, result in zip(prompts, together, strict=True):
        assert np.array_equal(logprobs(llm.generate([prompt], every_logprob(12))[0]), logprobs(result))
    assert metric(llm, "vllm:spec_decode_num_draft_tokens_total") > 0
    assert np.abs(prompt_and_answer(llm) - prompt_and_answer(open_llm(model))).max() < NATIVE_BOUND


@pytest.mark.parametrize(("name", "changes"), [("gemma3", {"num_key_value_heads": 1}), ("glm4-moe-lite", {})])
def test_a_shared_kv_head_and_latent_attention_equal_transformers(name, changes):
    model = family_folder(name, **changes)
    errors = prompt_logprobs(model, tensor_parallel_size=2) - as_logprobs(prompt_logits(model))
    assert np.abs(errors).max() < FLOAT32_BOUND


def test_gguf_stays_quantised_though_a_rank_ends_inside_a_block(tmp_path):
    """Each projection's inputs are one block of 256, so a layer's experts go whole to one rank."""
    save_gguf(save_llama(tmp_path / "moe", **WIDE, **MOE), file := tmp_path / "moe.gguf", lambda _: "Q4_K")
    one, two = open_llm(file), open_llm(file, tensor_parallel_size=2)
    assert np.median(divergences(prompt_and_answer(one), prompt_and_answer(two))) < 1e-6
    for rank in "01":
        assert metric(two, "livepath:rank_weight_bytes", rank=rank) < 0.6 * sum(weight_bytes(one).values())


def test_each_rank_quantises_its_own_shard(wide):
    one, two = (open_llm(wide, quantization="q4_0", tensor_parallel_size=size) for size in (1, 2))
    assert np.median(divergences(prompt_and_answer(one), prompt_and_answer(two))) < 1e-6
    assert weight_bytes(two)["Q4_0"] == weight_bytes(one)["Q4_0"] / 2
