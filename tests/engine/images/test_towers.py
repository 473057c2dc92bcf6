"""Every family that takes images, on tiny random checkpoints saved by transformers, through `LLM`."""

import numpy as np
import pytest

from tests.engine.checkpoints import copy_with_weights
from tests.engine.images.pictures import SMALL, TALL, WIDE, picture, user
from tests.engine.images.towers import ANSWER_TOKENS, CHATS, TOWERS, chat, reference, tower_folder
from tests.engine.probes import block_bytes, divergences, every_logprob, logprobs, metric, open_llm, table

NATIVE_BOUND = 1e-3  # KL divergence from float32, at nine positions in ten


@pytest.fixture(scope="module", params=TOWERS)
def name(request):
    return request.param


def assert_equals_transformers(llm, name, chat_name="several"):
    prompt, answer, expected = reference(name, chat_name)
    (result,) = llm.chat(chat(chat_name), every_logprob(ANSWER_TOKENS, prompt_logprobs=-1))
    assert (result.prompt_token_ids, result.outputs[0].token_ids) == (prompt, answer)
    assert np.abs(table(result.prompt_logprobs[1:] + result.outputs[0].logprobs) - expected).max() < 1e-4


def test_tokens_and_float32_logits_equal_transformers(name):
    llm = open_llm(tower_folder(name), dtype="float32", threads=1)
    for chat_name in CHATS:
        assert_equals_transformers(llm, name, chat_name)


def test_native_logits_are_close(name):
    prompt, _, expected = reference(name, "several")
    (result,) = open_llm(tower_folder(name)).chat(chat("several"), every_logprob(1, prompt_logprobs=-1))
    actual = table(result.prompt_logprobs[1:] + result.outputs[0].logprobs)
    assert np.quantile(divergences(expected[: len(prompt)], actual), 0.9) < NATIVE_BOUND


def test_replay_batching_chunking_preemption_and_prefix_hits_change_nothing(name):
    folder, params = tower_folder(name), every_logprob(40, logprobs=5)
    chats = [[user(WIDE, "What?")], [user(WIDE, "Why not?")], [user("So, ", TALL, SMALL)], [user("No image")]]

    def scores(llm, chats):
        outputs = [result.outputs[0] for result in llm.chat(chats, params)]
        assert all(np.isfinite(output.cumulative_logprob) for output in outputs)
        return [output.logprobs for output in outputs]

    lonely = open_llm(folder, enable_prefix_caching=False, enforce_eager=True, threads=1, spec_method="none")
    alone = [scores(lonely, [each])[0] for each in chats]

    chunked = open_llm(folder, max_num_batched_tokens=7, threads=3, spec_method="none", encoder_cache_bytes=0)
    assert scores(chunked, chats) == alone
    assert metric(chunked, "livepath:graph_replays_total") > 0

    longest = max(len(each.prompt_token_ids) for each in lonely.chat(chats, every_logprob(1)))
    # With sliding windows, one size may happen to hold just the sequences that it admits.
    sizes = [(longest // 16 + spare) * block_bytes(folder) for spare in (4, 5)]
    cramped = [open_llm(folder, kv_cache_memory_bytes=size, threads=1) for size in sizes]
    assert all(scores(llm, chats) == alone for llm in cramped)
    assert sum(metric(llm, "vllm:num_preemptions_total") for llm in cramped) > 0

    warm = open_llm(folder, async_scheduling=True)
    assert [scores(warm, [each])[0] for each in chats] == alone
    assert metric(warm, "vllm:prefix_cache_hits_total") > 0


@pytest.mark.parametrize("name", ["smolvlm", "qwen3-vl", "gemma3", "gemma4"])
def test_a_prompt_may_be_text_with_markers_or_token_ids(name):
    llm, params = open_llm(tower_folder(name), threads=1), every_logprob(3)
    (expected,) = llm.chat([user("See ", WIDE, " and ", TALL)], params)
    unexpanded = llm.get_tokenizer().encode(expected.prompt)
    for prompt in (
        {"prompt": expected.prompt},
        {"prompt_token_ids": unexpanded},
        {"prompt_token_ids": expected.prompt_token_ids},
    ):
        (result,) = llm.generate(prompt | {"multi_modal_data": {"image": [WIDE, np.asarray(TALL)]}}, params)
        assert result.prompt_token_ids == expected.prompt_token_ids
        assert result.outputs[0].logprobs == expected.outputs[0].logprobs
    with pytest.raises(ValueError, match=r"once for each image. It has 2 of those, for 1"):
        llm.generate({"prompt": expected.prompt, "multi_modal_data": {"image": WIDE}})


@pytest.mark.parametrize("name", ["smolvlm", "qwen3-vl", "gemma4"])
def test_odd_sizes_get_the_tokens_that_transformers_gives_them(name):
    import transformers

    images = getattr(transformers, f"{TOWERS[name][1]['images'][0]}ImageProcessorPil").from_pretrained(
        tower_folder(name)
    )
    llm = open_llm(tower_folder(name), threads=1)
    placeholder = llm.get_tokenizer().added_id(TOWERS[name][1]["tokens"]["image_token"])
    sizes = [(1, 1), (1, 150), (199, 1), (24, 24), (25, 24), (60, 20), (12, 20), (300, 301)]
    for size in [*sizes, *np.random.default_rng(0).integers(2, 130, (8, 2)).tolist()]:
        theirs = images([picture(*size)])
        tokens = {
            "smolvlm": lambda theirs: 9 * len(theirs["pixel_values"][0]),
            "qwen3-vl": lambda theirs: len(theirs["pixel_values"]) // 4,
            "gemma4": lambda theirs: theirs["num_soft_tokens_per_image"][0],
        }[name](theirs)
        (result,) = llm.chat([user(picture(*size))], every_logprob(1))
        assert result.prompt_token_ids.count(placeholder) == tokens, size


@pytest.mark.parametrize(
    ("name", "options", "tokens"),
    [
        ("smolvlm", {"do_image_splitting": False}, 9),
        ("smolvlm", {"size": {"longest_edge": 48}}, 45),
        ("qwen3-vl", {"max_pixels": 1000}, 10),
        ("qwen3-vl", {"size": {"longest_edge": 1000}, "fps": 2}, 10),
        ("gemma4", {"max_soft_tokens": 140}, 120),
    ],
)
def test_options_set_how_finely_an_image_is_read(name, options, tokens):
    folder, messages = tower_folder(name), [user(WIDE)]
    own = open_llm(folder, mm_processor_kwargs=options, threads=1)
    (expected,) = own.chat(messages, every_logprob(1))
    (asked,) = open_llm(folder, threads=1).chat(messages, every_logprob(1), mm_processor_kwargs=options)
    assert asked.outputs[0].logprobs == expected.outputs[0].logprobs
    assert (
        asked.prompt_token_ids.count(own.get_tokenizer().added_id(TOWERS[name][1]["tokens"]["image_token"]))
        == tokens
    )


def test_an_image_longer_than_the_window_runs_in_the_least_cache():
    """The sliding layers then have room for one window and one image, which the prompts take in turn."""
    folder, params = tower_folder("gemma3"), every_logprob(3)
    chats = [[user("a" * length, image, WIDE, "?")] for length, image in ((70, TALL), (9, SMALL), (31, WIDE))]
    expected = [logprobs(each) for each in open_llm(folder, threads=1).chat(chats, params)]
    with pytest.raises(ValueError, match="set --kv-cache-memory-bytes to") as refusal:
        open_llm(folder, max_model_len=400, kv_cache_memory_bytes=block_bytes(folder))
    least = int(str(refusal.value).split()[-1].rstrip("."))
    for budget in (5, 512):
        llm = open_llm(
            folder, max_model_len=400, kv_cache_memory_bytes=least, max_num_batched_tokens=budget, threads=1
        )
        assert np.array_equal([logprobs(each) for each in llm.chat(chats, params)], expected)


@pytest.mark.parametrize("name", ["qwen3-vl", "gemma3"])
def test_a_prompt_may_end_in_an_image_and_have_drafts(name):
    folder, marker = tower_folder(name), TOWERS[name][1]["tokens"]["image_token"]
    plain = open_llm(folder, threads=1, spec_method="none")
    token_ids = plain.chat([user("See ", WIDE)], every_logprob(1))[0].prompt_token_ids
    end = len(token_ids) - token_ids[::-1].index(plain.get_tokenizer().added_id(marker))
    prompt = {"prompt_token_ids": token_ids[:end], "multi_modal_data": {"image": WIDE}}
    (expected,) = plain.generate(prompt, every_logprob(8, prompt_logprobs=0))
    drafting = open_llm(folder, threads=1, spec_model=folder, max_num_batched_tokens=4, max_num_seqs=1)
    for llm in (open_llm(folder, threads=1), drafting):
        assert np.array_equal(logprobs(llm.generate(prompt, every_logprob(8))[0]), logprobs(expected))


def test_experts_may_be_stored_either_way_round(tmp_path):
    def transpose(weights):
        stacks = {name: each.mT.contiguous() for name, each in weights.items() if ".experts." in name}
        assert {each.ndim for each in stacks.values()} == {3}
        weights.update(stacks)

    folder = copy_with_weights(tower_folder("qwen3-vl-moe"), tmp_path, transpose)
    assert_equals_transformers(open_llm(folder, dtype="float32", threads=1), "qwen3-vl-moe", "one")


def test_a_step_never_ends_inside_one_of_gemma_s_images():
    """The context is within the window, so no lack of blocks can keep an image whole."""
    settings = {"hf_overrides": {"sliding_window": 4096}, "threads": 1}
    whole, chunked = (
        open_llm(tower_folder("gemma3"), max_num_batched_tokens=budget, **settings).chat(
            [user(WIDE)], every_logprob(1)
        )
        for budget in (512, 9)
    )
    assert np.array_equal(logprobs(whole[0]), logprobs(chunked[0]))
