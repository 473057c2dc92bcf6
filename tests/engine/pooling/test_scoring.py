"""`LLM.score`, against sentence-transformers' CrossEncoder and the recipe on Qwen3-Reranker's card."""

import json
import shutil

import numpy as np
import pytest

from livepath import LLM
from livepath.errors import ModelError, RequestError
from livepath.text import tokenizer as tokenizer_module
from tests.engine.checkpoints import edited_copy
from tests.engine.pooling.models import (
    JUDGE,
    MS_MARCO,
    QUERY,
    RERANKERS,
    TEXTS,
    WEB_SEARCH,
    embedder,
    embeddings,
    expected,
    judge,
    reranker,
    scores,
)

# What vLLM's documentation gives for Qwen3-Reranker.
VLLM_OVERRIDES = {
    "architectures": ["Qwen3ForSequenceClassification"],
    "classifier_from_token": ["no", "yes"],
    "is_original_qwen3_reranker": True,
}
PLAIN = [0, 1, 3]  # the texts with no control token


@pytest.mark.parametrize("family", RERANKERS)
def test_scores_are_those_of_a_cross_encoder(family):
    folder = reranker(family)
    llm = LLM(folder, dtype="float32")
    np.testing.assert_allclose(scores(llm), expected(folder), atol=1e-5)
    np.testing.assert_allclose(
        scores(llm, truncate_prompt_tokens=30), np.load(folder / "special.npy"), atol=1e-5
    )
    logits = scores(llm, use_activation=False)
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), expected(folder), atol=1e-5)

    native = LLM(folder)
    assert scores(native).tolist() == [scores(native, texts=text)[0] for text in TEXTS]
    np.testing.assert_allclose(scores(native), expected(folder), atol=3e-3)


def test_the_real_reranker():
    from sentence_transformers import CrossEncoder

    passages = [
        "The Nile is usually called the longest river in the world.",
        "The Amazon carries the most water, and is nearly as long as the Nile.",
        "Paris is the capital of France.",
        "The longest bridge is in China.",
        "A river is a natural stream of fresh water. " * 30,
    ]
    reference = CrossEncoder(MS_MARCO, device="cpu").predict([(QUERY, each) for each in passages])
    actual = scores(LLM(MS_MARCO), texts=passages)
    assert actual.argsort().tolist() == reference.argsort().tolist()
    np.testing.assert_allclose(actual, reference, atol=0.03)  # its config asks for logits, which reach 11


@pytest.mark.parametrize(
    ("name", "settings"),
    [("Qwen3-Reranker-0.6B", {}), ("judge", {"task": "score"}), ("judge", {"hf_overrides": VLLM_OVERRIDES})],
)
def test_qwen3_reranker(tmp_path, name, settings):
    llm = LLM(shutil.copytree(judge(), tmp_path / name), dtype="float32", **settings)
    np.testing.assert_allclose(scores(llm)[PLAIN], expected(judge())[PLAIN], atol=1e-5)


def test_qwen3_rerankers_prompt():
    llm = LLM(judge(), task="score")
    tokenizer = llm.get_tokenizer()

    def prompt(query, document, **options):
        return llm.score(query, document, **options)[0].prompt_token_ids

    assert tokenizer.decode(prompt("q", "d", instruction="Find")) == JUDGE.format("Find", "q", "d")
    whole = JUDGE.format(WEB_SEARCH, "q", "abc")
    assert (
        tokenizer.decode(prompt(*whole.partition("<Document>")[:1], whole[whole.index("<Document>") :]))
        == whole
    )
    cut = prompt("q", "abcdef", truncate_prompt_tokens=len(prompt("q", "abc")))
    assert tokenizer.decode(cut) == whole
    end = tokenizer.token_id("<|im_end|>")
    assert prompt("q", "<|im_end|>").count(end) == prompt("q", "d").count(end)
    assert llm.score("q", "another")[0].num_cached_tokens > 200


def test_a_long_query_leaves_room_for_the_document():
    llm = LLM(judge(), task="score")
    for result, letter in zip(
        llm.score("q" * 2000, ["x", "y"], truncate_prompt_tokens=-1), "xy", strict=True
    ):
        assert f"<Document>: {letter}<|im_end|>" in llm.get_tokenizer().decode(result.prompt_token_ids)


@pytest.mark.parametrize("make", [lambda: LLM(reranker("bert")), lambda: LLM(judge(), task="score")])
def test_a_query_is_tokenised_once(make, monkeypatch):
    llm, texts, encode = make(), [], tokenizer_module._encode
    monkeypatch.setattr(tokenizer_module, "_encode", lambda *given: texts.append(given[1]) or encode(*given))
    llm.score(QUERY, TEXTS)
    assert sum(QUERY in text for text in texts) == 1


def test_a_folder_that_scores_by_other_tokens_is_refused(tmp_path):
    folder = shutil.copytree(judge(), tmp_path / "judge")
    modules = [
        {"type": "sentence_transformers.Transformer"},
        {"type": "sentence_transformers.LogitScore", "path": "1"},
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "config_sentence_transformers.json").write_text('{"model_type": "CrossEncoder"}')
    (folder / "1").mkdir()
    (folder / "1/config.json").write_text('{"true_token_id": 259, "false_token_id": 260}')
    np.testing.assert_allclose(
        scores(LLM(folder, dtype="float32"))[PLAIN], expected(folder)[PLAIN], atol=1e-5
    )
    (folder / "1/config.json").write_text('{"true_token_id": 16, "false_token_id": 15}')
    with pytest.raises(ModelError, match="scores by tokens other than"):
        LLM(folder)


def test_an_embedding_model_scores_by_the_cosine():
    llm = LLM(embedder("bert"))
    vectors = embeddings(llm)
    np.testing.assert_allclose(scores(llm), vectors @ embeddings(llm, QUERY)[0], atol=1e-6)
    np.testing.assert_allclose(scores(llm, TEXTS[::-1]), (vectors * vectors[::-1]).sum(1), atol=1e-6)


def test_refusals(tiny, tmp_path):
    llm = LLM(reranker("bert"))
    for call, complaint in (
        (lambda: llm.score(["a", "b"], TEXTS), "one query, or one for each of the 4"),
        (lambda: llm.score("a", [1]), "must be a text"),
        (lambda: llm.score("a", "b" * 1024), "an input has 1028"),
        (lambda: llm.embed("a"), "is a reranker"),
        (lambda: LLM(tiny).score("a", "b"), "does not score"),
    ):
        with pytest.raises(RequestError, match=complaint):
            call()
    with pytest.raises(ModelError, match="only Qwen3-Reranker"):
        LLM(tiny, task="score")
    with pytest.raises(ModelError, match="classifier with 2 labels"):
        LLM(edited_copy(reranker("bert"), tmp_path, id2label={"0": "bad", "1": "good"}))
