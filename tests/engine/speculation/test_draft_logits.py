"""Output cannot show that a draft is broken, so these compare what proposers compute with the oracles."""

from functools import partial

import numpy as np
import pytest
import torch

from livepath import SamplingParams
from livepath.errors import GenerationError
from livepath.graph import SequenceInput
from livepath.speculation import draft_model, dspark, mtp, proposer
from tests.engine.checkpoints import random_prompt
from tests.engine.families import family_folder, reference_logits
from tests.engine.probes import metric, open_llm, run
from tests.engine.speculation.drafts import (
    BLOCK,
    DSPARKS,
    dspark_folder,
    dspark_logits,
    mtp_logits,
    native_dspark,
    with_mtp,
)

# The long one is prefilled in chunks, between the others' decode steps.
PROMPTS = [random_prompt(21, seed=1), random_prompt(5, seed=2), random_prompt(290, seed=3)]
PARAMS = SamplingParams(temperature=0, max_tokens=9, ignore_eos=True)
TOLERANCES = {"float32": 1e-4, "auto": 0.08}


@pytest.fixture
def drafted(monkeypatch):
    """For each token drafted: the tokens and the drafts before it, and its logits."""
    seen = []

    def spy(ops, logits, batch):
        for each, row in zip(batch, logits, strict=True):
            seen.append((list(each.token_ids), list(each.drafting.tokens), row.float().numpy().copy()))
        return proposer.extend_drafts(ops, logits, batch)

    for module in (draft_model, dspark, mtp):
        monkeypatch.setattr(module, "extend_drafts", spy)
    return seen


@pytest.fixture
def check(drafted, inject):
    def compare(target, speculation, oracle, dtype="float32"):
        inject(open_llm(target, dtype=dtype).generate(PROMPTS, PARAMS))
        llm = open_llm(target, dtype=dtype, speculative_config=speculation, max_num_batched_tokens=100)
        llm.generate(PROMPTS, PARAMS)
        llm.generate(PROMPTS[2], PARAMS)
        assert metric(llm, "vllm:prefix_cache_hits_total") == 288
        assert {tuple(tokens[:5]) for tokens, _, _ in drafted} == {tuple(prompt[:5]) for prompt in PROMPTS}
        assert max(len(drafts) for _, drafts, _ in drafted) == speculation["num_speculative_tokens"] - 1
        errors = []
        for tokens, drafts, actual in drafted:
            expected = oracle(tokens, drafts)
            allowed = np.isfinite(expected)
            assert np.array_equal(np.isfinite(actual), allowed)
            errors.append(np.abs(actual[allowed] - expected[allowed]).max())
        # Rounding now and then sends a token to another expert.
        assert np.quantile(errors, 1 if dtype == "float32" else 0.8) < TOLERANCES[dtype]

    return compare


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("family", ["qwen3.5", "qwen3.5-moe"])
def test_mtp(check, family, dtype):
    folder = with_mtp(family)
    check(folder, {"method": "mtp", "num_speculative_tokens": 3}, partial(mtp_logits, folder), dtype)


def test_mtp_from_the_nextn_block_of_a_gguf(check, tmp_path):
    folder, file = with_mtp("qwen3.5-moe"), tmp_path / "model.gguf"
    assert run("livepath", "quantize", folder, "-o", file, "--type", "bf16").returncode == 0
    check(file, {"method": "mtp", "num_speculative_tokens": 2}, partial(mtp_logits, folder))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("variant", DSPARKS)
def test_dspark(check, variant, dtype):
    speculation = {"method": "dspark", "model": dspark_folder(variant), "num_speculative_tokens": BLOCK}
    check(family_folder("qwen3"), speculation, partial(dspark_logits, variant), dtype)


def test_dspark_in_the_native_format(check, tmp_path):
    speculation = {"model": native_dspark(tmp_path), "num_speculative_tokens": BLOCK}
    check(family_folder("qwen3"), speculation, partial(dspark_logits, "plain"))


def test_dspark_keeps_only_the_top_candidates(drafted, tmp_path):
    speculation = {"method": "dspark", "model": native_dspark(tmp_path), "dspark_draft_topk": 5}
    open_llm(family_folder("qwen3"), speculative_config=speculation).generate(PROMPTS[0], PARAMS)
    assert {np.isfinite(logits).sum() for _, _, logits in drafted} == {5}


@pytest.mark.parametrize(("target", "draft"), [("qwen3", "qwen2"), ("qwen3.5-moe", "qwen3.5")])
def test_a_draft_model(check, target, draft):
    folder = family_folder(draft)
    speculation = {"method": "draft_model", "model": folder, "num_speculative_tokens": 3}
    check(
        family_folder(target),
        speculation,
        lambda tokens, drafts: reference_logits(folder, tokens + drafts)[-1],
    )


def test_a_draft_model_catches_up_after_a_rest(drafted):
    folder = family_folder("qwen2")
    llm = open_llm(family_folder("qwen3"), dtype="float32", speculative_config={"model": folder})
    llm.generate(PROMPTS[0], SamplingParams(temperature=0, max_tokens=100, ignore_eos=True))
    assert np.diff([len(tokens) for tokens, _, _ in drafted]).max() > 20
    for tokens, drafts, actual in drafted:
        assert np.abs(actual - reference_logits(folder, tokens + drafts)[-1]).max() < 1e-4


def test_mtp_shares_a_block_only_if_the_next_token_is_shared_too(drafted, insistent):
    folder, head = with_mtp("qwen3.5"), random_prompt(32)
    llm = open_llm(folder, dtype="float32", speculative_config={"method": "mtp"})
    results = [llm.generate([*head, token, 9], PARAMS)[0] for token in (1, 2, 1)]
    assert [result.num_cached_tokens for result in results] == [0, 16, 32]
    for tokens, drafts, actual in drafted:
        assert np.abs(actual - mtp_logits(folder, tokens, drafts)).max() < 1e-4


@pytest.mark.parametrize(
    ("token", "width", "position", "complaint"),
    [
        (259, 64, 0, "outside the vocabulary"),
        (-1, 64, 0, "outside the vocabulary"),
        (1, 63, 0, "hidden rows of 64"),
        (1, 64, 32, "past the context"),
    ],
)
def test_mtp_refuses_a_bad_row_before_any_write(token, width, position, complaint):
    llm = open_llm(with_mtp("qwen3.5"), speculative_config={"method": "mtp"}, max_model_len=32)
    layer, states = llm._engine._runner.speculator.proposer, torch.randn(3, 1, 64)

    def second_row():
        return layer.run([SequenceInput([7], 1, [0])], [states[1]]).clone()

    layer.run([SequenceInput([5], 0, [0])], [states[0]])
    before = second_row()
    with pytest.raises(GenerationError, match=complaint):
        layer.run(
            [SequenceInput([6], 0, [0]), SequenceInput([token], position, [1, 2, 3])],
            [states[2], torch.ones(1, width)],
        )
    assert torch.equal(second_row(), before)
