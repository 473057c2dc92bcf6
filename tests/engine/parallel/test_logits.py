import numpy as np

from tests.engine.checkpoints import MOE, WIDE, save_llama
from tests.engine.gguf_files import save_gguf
from tests.engine.parallel.probes import NATIVE_BOUND, prompt_and_answer
from tests.engine.probes import divergences, every_logprob, metric, open_llm, weight_bytes

# Two ranks get two of its KV heads and one.
UNEVEN = {"num_key_value_heads": 3, "attention_bias": True, "mlp_bias": True}


def test_two_ranks_agree_with_one_and_replay_between_collectives(tmp_path):
    model = save_llama(tmp_path, **UNEVEN)
    one, two = open_llm(model), open_llm(model, tensor_parallel_size=2, spec_method="none")
    assert np.abs(prompt_and_answer(two) - prompt_and_answer(one)).max() < NATIVE_BOUND
    for rank in "01":
        share = metric(two, "livepath:rank_weight_bytes", rank=rank) / metric(one, "livepath:weight_bytes")
        assert 0.4 < share < 0.65

    before = {name: metric(two, f"livepath:{name}_total") for name in ("graph_replays", "collectives")}
    two.generate([[5]], every_logprob(10))
    assert metric(two, "livepath:graph_replays_total") - before["graph_replays"] == 10
    # The embedding, two for each layer, and to the head and back.
    assert metric(two, "livepath:collectives_total") - before["collectives"] == 10 * (1 + 2 * 2 + 2)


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
