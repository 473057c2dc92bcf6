"""Embedding and reranking through a server with three models, and through a batch file."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import numpy as np
import ollama
import openai
import pytest

from livepath import LLM
from livepath.server.dialects.pooling import POOLING
from tests.engine.checkpoints import save_llama
from tests.engine.gguf_files import livepath
from tests.engine.pooling.models import (
    CONTEXT,
    QUERY,
    TEXTS,
    embedder,
    embeddings,
    expected,
    reranker,
    scores,
)
from tests.engine.probes import served_metric, serving

TOO_LONG = "a" * CONTEXT


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    models = {"chat": save_llama(folder / "chat"), "embedder": embedder("bert"), "reranker": reranker("bert")}
    listed = [{"model": str(path), "served-model-name": name} for name, path in models.items()]
    (folder / "config.yaml").write_text(json.dumps({"models": listed}))
    limits = ["--max-pooling-inputs=50", "--max-num-queued-reqs=40", "--kv-cache-memory-bytes=256MiB"]
    with serving("serve", "--config", folder / "config.yaml", "--threads=1", *limits) as url:
        yield url


@pytest.fixture(scope="module")
def post(url):
    with httpx.Client(base_url=url, timeout=60) as client:
        yield lambda path, **body: client.post(path, json=body)


@pytest.fixture(scope="module")
def llm():
    return LLM(embedder("bert"))


def test_openais_client(url, llm):
    create = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0).embeddings.create
    token_ids = [llm.get_tokenizer().encode(text) for text in TEXTS]
    for given, options in ((TEXTS, {}), (TEXTS, {"encoding_format": "float"}), (token_ids, {})):
        reply = create(model="embedder", input=given, **options)
        assert np.array_equal([each.embedding for each in reply.data], embeddings(llm))
        assert [each.index for each in reply.data] == [0, 1, 2, 3]
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, token_ids))
    for one in (TEXTS[0], token_ids[0]):
        (only,) = create(model="embedder", input=one, dimensions=8).data
        assert only.embedding == embeddings(llm, TEXTS[0], dimensions=8)[0].tolist()


def test_requests_at_once_get_the_bits_of_each_alone(post, llm):
    texts = [TEXTS[-1][:length] for length in range(1, 250, 7)]
    with ThreadPoolExecutor(12) as threads:
        replies = list(threads.map(lambda text: post("/v1/embeddings", input=text).json(), texts))
    assert np.array_equal([each["data"][0]["embedding"] for each in replies], embeddings(llm, texts))


def test_large_batches_at_once_do_not_fill_the_queue(post):
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: post("/v1/embeddings", input=[TEXTS[-1]] * 50), range(8)))
    assert {each.status_code for each in replies} == {200}


def test_an_encoder_counts_for_no_kv_cache(url):
    size = partial(served_metric, url, "livepath:model_memory_bytes")
    assert size(model_name="embedder") < 256 << 20 < size(model_name="chat")


def test_other_services_names_for_fields(post):
    def reply(path, **body):
        answer = post(path, **body).json()
        return answer.get("data") or answer["results"]

    embed = partial(reply, "/v1/embeddings", input="b" + TOO_LONG)
    left = embed(truncate=True, truncation_side="left")
    assert embed(truncate="START") == embed(truncate=True, truncation_direction="Left") == left
    assert embed(truncate="END") == embed(truncation=True) == embed(truncate=True) != left
    assert len(embed(truncate=True, output_dimension=7)[0]["embedding"]) == 7
    rerank = partial(reply, "/v1/rerank", query=QUERY, documents=TEXTS)
    assert rerank(top_k=2, raw_scores=True) == rerank(top_n=2, use_activation=False)
    cosine = partial(reply, "/score", model="embedder")
    cut = cosine(queries="abc", documents="defg", max_tokens_per_query=2, max_tokens_per_doc=3)
    assert cut == cosine(queries="ab", documents="def")


def test_ollamas_client(url, llm):
    client = ollama.Client(url)
    assert np.array_equal(client.embed("embedder", TEXTS).embeddings, embeddings(llm))
    assert client.embeddings("embedder", TEXTS[0]).embedding == embeddings(llm)[0].tolist()
    assert client.embed("embedder", TOO_LONG).prompt_eval_count == CONTEXT
    with pytest.raises(ollama.ResponseError, match="maximum context length"):
        client.embed("embedder", TOO_LONG, truncate=False)
    assert client.embed("embedder", []).embeddings == []
    assert client.show("embedder").capabilities == ["embedding"]


def test_the_examples_of_the_openapi_document(url, post):
    paths = httpx.get(f"{url}/openapi.json").json()["paths"]
    for path in POOLING:
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert post(path, **example).status_code == 200


def test_prompts_and_truncation(post, llm):
    def vector(**body):
        return post("/v1/embeddings", **body).json()["data"][0]["embedding"]

    prompted = embeddings(llm, QUERY, prompt_name="query")[0].tolist()
    assert (
        vector(input=QUERY, prompt_name="query") == vector(input=QUERY, input_type="search_query") == prompted
    )
    assert vector(input="abcdef", truncate_prompt_tokens=5) == vector(input="abc")
    assert vector(input="abcdef", truncate_prompt_tokens=5, truncation_side="left") == vector(input="def")
    huge = {"input": "a " * 5_000_000 + "def", "truncate_prompt_tokens": 5, "truncation_side": "left"}
    assert vector(**huge) == vector(input="def")
    assert vector(input=TOO_LONG, truncate=True) == vector(input=TOO_LONG[2:])


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_rerank(post, path):
    values = scores(LLM(reranker("bert")))
    reply = post(path, query=QUERY, documents=[{"text": TEXTS[0]}, *TEXTS[1:]], top_n=3).json()
    assert reply["model"] == "reranker" and reply["usage"]["total_tokens"] > 0
    assert reply["results"] == [
        {"index": index, "document": {"text": TEXTS[index]}, "relevance_score": values[index]}
        for index in (-values).argsort()[:3]
    ]
    cut, short = (
        post(path, query=QUERY, **body).json()["results"][0]["relevance_score"]
        for body in ({"documents": ["abcdef"], "max_tokens_per_doc": 3}, {"documents": ["abc"]})
    )
    assert cut == short


@pytest.mark.parametrize(
    "names", [("queries", "documents"), ("queries", "items"), ("text_1", "text_2"), ("data_1", "data_2")]
)
def test_score(post, llm, names):
    for path, model, values in (
        ("/score", None, scores(LLM(reranker("bert")))),
        ("/v1/score", "embedder", scores(llm)),
    ):
        reply = post(path, model=model, **dict(zip(names, (QUERY, TEXTS), strict=True))).json()
        assert reply["data"] == [
            {"index": index, "object": "score", "score": each} for index, each in enumerate(values)
        ]


@pytest.mark.parametrize(
    ("path", "body", "complaint"),
    [
        ("/v1/embeddings", {"input": ["a", TOO_LONG]}, "set truncate_prompt_tokens"),
        ("/v1/embeddings", {"input": []}, "must not be empty"),
        ("/v1/embeddings", {"input": [[]]}, "is empty"),
        ("/v1/embeddings", {"input": ["a", 1]}, "input"),
        ("/v1/embeddings", {"input": [100_000]}, "outside the vocabulary"),
        ("/v1/embeddings", {"input": ["a"] * 51}, "at most 50 texts"),
        ("/v1/embeddings", {"input": "a", "dimensions": 0}, "dimensions must be"),
        ("/v1/embeddings", {"input": "a", "prompt_name": "gone"}, "It has: "),
        ("/v1/embeddings", {"input": "a", "embed_dtype": "float16"}, "embed_dtype is not supported"),
        ("/v1/embeddings", {"input": "a", "output_dtype": "int8"}, "output_dtype is not supported"),
        ("/v1/embeddings", {"input": "a", "model": "chat"}, "Here, use embedder"),
        ("/v1/rerank", {"query": "a", "documents": []}, "at least one"),
        ("/v1/rerank", {"query": "a", "documents": ["b"], "model": "chat"}, "Here, use reranker"),
        ("/score", {"queries": ["a", "b"], "documents": ["c"]}, "one for each"),
        ("/v1/completions", {"prompt": "a", "model": "embedder"}, "Here, use chat"),
    ],
)
def test_refusals(post, path, body, complaint):
    reply = post(path, **body)
    assert reply.status_code == 400 and complaint in reply.json()["error"]["message"]


def test_a_query_times_its_documents_is_limited(tmp_path):
    body = {"query": "a" * 1000, "documents": ["b"] * 5000}
    (tmp_path / "in.jsonl").write_text(json.dumps({"custom_id": 0, "url": "/rerank", "body": body}))
    files = ["-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl"]
    livepath("generate", reranker("bert"), *files, "--max-pooling-inputs=5000")
    assert "at most 4194304 tokens in all" in (tmp_path / "out.jsonl").read_text()


def test_a_batch_file(tmp_path, llm):
    bodies = [
        ("/v1/embeddings", {"input": TEXTS}),
        ("/v1/rerank", {"query": QUERY, "documents": TEXTS}),
        ("/v1/embeddings", {"input": TOO_LONG}),
        ("/api/embed", {"input": []}),
        ("/v1/completions", {"prompt": "a"}),
    ]
    lines = [
        json.dumps({"custom_id": index, "url": url, "body": body}) for index, (url, body) in enumerate(bodies)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    files = ["-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl"]
    livepath("generate", embedder("bert"), *files, "--max-num-batched-tokens=290")
    replies = [json.loads(line)["response"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [each["status_code"] for each in replies] == [200, 200, 400, 400, 400]
    vectors = [each["embedding"] for each in replies[0]["body"]["data"]]
    assert np.array_equal(vectors, embeddings(llm))
    np.testing.assert_allclose(vectors, expected(embedder("bert")), atol=2e-3)
    assert replies[1]["body"]["results"][0]["relevance_score"] == scores(llm).max()
