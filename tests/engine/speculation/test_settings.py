"""How `--speculative-config` is read, and how many tokens are drafted."""

import json
from pathlib import Path

import httpx
import pytest

from livepath.errors import ModelError, SettingsError
from tests.engine.checkpoints import SMOL, copy_with_weights, edited_copy
from tests.engine.families import family_folder
from tests.engine.probes import open_llm, run, served_metric, serving
from tests.engine.speculation.drafts import BLOCK, dspark_folder, native_dspark, with_mtp


def draft_tokens(target, **speculation):
    metrics = open_llm(target, speculative_config=speculation).get_metrics()
    return sum(each.name == "vllm:spec_decode_num_accepted_tokens_per_pos_total" for each in metrics)


def test_n_predict_is_the_default_and_must_divide_more(tmp_path):
    folder = edited_copy(with_mtp("qwen3.5"), tmp_path, mtp_num_hidden_layers=3)
    assert draft_tokens(folder, method="mtp") == 3
    assert [draft_tokens(folder, method="mtp", num_speculative_tokens=k) for k in (2, 6)] == [2, 6]
    with pytest.raises(SettingsError, match=r"\(4\) must be at most the draft's n_predict \(3\)"):
        draft_tokens(folder, method="mtp", num_speculative_tokens=4)


@pytest.mark.parametrize(
    ("changes", "asked", "expected"),
    [
        ({}, None, BLOCK),
        ({"block_size": None, "dspark_block_size": 6}, None, 6),
        ({"dspark_block_size": 6}, None, BLOCK),
        ({"n_predict": 2}, None, 2),
        ({}, 1, 1),
        ({}, BLOCK + 3, BLOCK + 3),
    ],
)
def test_dspark_tokens(tmp_path, changes, asked, expected):
    draft = native_dspark(tmp_path, **changes)
    assert (
        draft_tokens(family_folder("qwen3"), method="dspark", model=draft, num_speculative_tokens=asked)
        == expected
    )


def test_omni_alone_needs_the_whole_block(tmp_path):
    target, draft = (
        family_folder("omni-thinker"),
        native_dspark(tmp_path, architectures=["Qwen3OmniDSparkModel"]),
    )
    assert draft_tokens(target, method="dspark", model=draft) == BLOCK
    for tokens in (BLOCK - 1, 2 * BLOCK):
        with pytest.raises(SettingsError, match="must equal the draft's block_size"):
            draft_tokens(target, method="dspark", model=draft, num_speculative_tokens=tokens)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"block_size": None}, "give num_speculative_tokens"),
        ({"target_hidden_size": 32}, "target_hidden_size is 32"),
        ({"dflash_config": {"target_layer_ids": [0, 2], "mask_token_id": 0}}, "target_layer_ids"),
        ({"dflash_config": {"target_layer_ids": [0, 1], "mask_token_id": 259}}, "mask_token_id"),
        ({"dspark_draft_topk": 260}, "dspark_draft_topk"),
        ({"markov_head_type": "rnn"}, "markov_head_type"),
        ({"draft_vocab_size": 100}, "no tensor d2t"),
        ({"architectures": ["Qwen3ForCausalLM"]}, "not a DSpark draft"),
    ],
)
def test_a_dspark_draft_that_does_not_fit(tmp_path, changes, complaint):
    with pytest.raises((SettingsError, ModelError), match=complaint):
        draft_tokens(family_folder("qwen3"), method="dspark", model=native_dspark(tmp_path, **changes))


def test_a_token_map_that_leaves_the_vocabulary(tmp_path):
    draft = copy_with_weights(dspark_folder("reduced"), tmp_path, lambda weights: weights["d2t"].add_(200))
    with pytest.raises(ModelError, match="d2t maps a token outside"):
        draft_tokens(family_folder("qwen3"), model=draft)


@pytest.mark.parametrize(
    ("family", "speculation", "complaint"),
    [
        ("qwen3.5", {"method": "mtp"}, "no MTP draft block"),
        ("qwen3", {"method": "mtp"}, "no MTP draft block"),
        ("qwen3", {"method": "eagle"}, "method must be one of"),
        ("qwen3", {"num_speculative_tokens": 3}, "method must be one of"),
        ("qwen3", {"method": "draft_model"}, "needs a model"),
        ("qwen3", {"method": "ngram", "tokens": 3}, "unknown key 'tokens'"),
        ("qwen3", {"method": "ngram", "num_speculative_tokens": 0}, "num_speculative_tokens must be"),
        ("qwen3", {"method": "ngram", "num_speculative_tokens": "3"}, "num_speculative_tokens must be"),
        ("qwen3", {"method": "ngram", "prompt_lookup_min": 5, "prompt_lookup_max": 4}, "prompt_lookup_min"),
        ("qwen3", {"method": "draft_model", "model": SMOL}, "different vocabularies"),
    ],
)
def test_refusals(family, speculation, complaint):
    with pytest.raises(SettingsError, match=complaint):
        draft_tokens(family_folder(family), **speculation)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda weights: weights.pop("mtp.fc.weight"), "no tensor mtp.fc.weight"),
        (
            lambda weights: weights.update({"mtp.extra.weight": weights["mtp.norm.weight"].clone()}),
            "mtp.extra",
        ),
    ],
)
def test_a_damaged_draft_block(tmp_path, edit, complaint):
    folder = copy_with_weights(with_mtp("qwen3.5"), tmp_path, edit)
    with pytest.raises(ModelError, match=complaint):
        draft_tokens(folder, method="mtp", model=f"{folder}/.")


def test_the_short_flags_must_agree_with_the_config():
    result = run(
        "serve", "unused", "--spec-tokens", 2, "-sc", '{"method": "ngram", "num_speculative_tokens": 3}'
    )
    assert result.returncode != 0
    assert "num_speculative_tokens is 3, but a --spec flag says 2" in result.stderr


def test_a_server_streams_what_it_drafts():
    config = json.dumps({"method": "ngram", "num_speculative_tokens": 4})
    body = {"prompt": "abc", "max_tokens": 30, "logit_bias": {"64": 100}, "logprobs": 0, "stream": True}
    with serving("serve", family_folder("qwen3.5"), "--speculative-config", config, "--threads", 1) as url:
        lines = httpx.post(f"{url}/v1/completions", json=body, timeout=60).text.split("\n\n")
        choices = [json.loads(line[6:])["choices"][0] for line in lines if line.startswith("data: {")]
        assert "".join(choice["text"] for choice in choices) == "a" * 30
        assert [offset for choice in choices for offset in choice["logprobs"]["text_offset"]] == [*range(30)]
        assert served_metric(url, "vllm:spec_decode_num_accepted_tokens_total") > 15


def test_the_audit_names_the_setting_that_the_proposers_need():
    result = run(
        "audit", "why", "livepath.speculation.mtp.MtpProposer.propose", cwd=Path(__file__).parents[3]
    )
    verdict = result.stdout.partition("\n")[0]
    assert "is opt-in" in verdict
    assert "EngineSettings.speculative_config" in verdict
