"""The routes that embed and score texts: OpenAI's and Ollama's embeddings, and vLLM's score and rerank."""

import base64
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import AliasChoices, Field, NonNegativeInt, StrictInt, StrictStr

from livepath.errors import RequestError
from livepath.inputs.pooling import InputOptions
from livepath.inputs.processor import InputProcessor
from livepath.layers.pooling import Floats
from livepath.outputs.choice import Choice
from livepath.outputs.pooling import NOT_AN_EMBEDDER, Embeddings, Scores
from livepath.runtime.model_info import Capability
from livepath.server.dialects.base import Body, FailFastList, RequestModel
from livepath.server.dialects.keep_alive import KeepAliveFields
from livepath.server.dialects.synonyms import Fields
from livepath.server.dialects.unsupported import Unsupported
from livepath.server.dialects.writer import Writer
from livepath.server.wire import Json

_Texts = StrictStr | FailFastList[StrictStr]
_Ids = FailFastList[StrictInt]
_MAX_TOTAL_TOKENS = 1 << 22
_SYNONYMS = {
    "output_dimension": "dimensions",
    "normalized": "use_activation",
    "top_k": "top_n",
    "truncation": "truncate",
}
# Cohere, Voyage and NVIDIA say what a text is for. A model may have a prompt for that.
_PROMPTS_BY_INPUT_TYPE = {
    **dict.fromkeys(("query", "search_query"), ("query",)),
    **dict.fromkeys(("document", "search_document", "passage"), ("document", "passage", "corpus")),
}


class PoolingWriter(Writer):
    def __init__(self, choices: list[Choice], id_prefix: str, write: Callable[[Writer], Json]) -> None:
        super().__init__([[choice] for choice in choices], id_prefix)
        self._write = write

    def response_json(self) -> Json:
        return self._write(self)


class PoolingBody(Body):
    needs: ClassVar[Capability]
    unsupported: ClassVar[Unsupported] = {
        "embed_dtype": ("float32",),
        "endianness": ("native", "little"),
        "output_dtype": ("float",),
        "embd_normalize": (2,),
        "late_chunking": (False,),
        "rank_fields": ([], ["text"]),
    }

    truncate_prompt_tokens: StrictInt | None = Field(
        None, description="Cut each input to this many tokens, or with -1 to the context. Unset refuses."
    )
    truncate: bool = Field(False, description="The same as a truncate_prompt_tokens of -1.")
    truncation_side: Literal["left", "right"] = "right"
    priority: StrictInt = 0
    cache_salt: str | None = None

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        """Reads the names that Cohere, Voyage, Jina, NVIDIA and Text Embeddings Inference use."""
        data = fields.data
        for synonym, name in _SYNONYMS.items():
            fields.give(name, data.get(synonym), synonym)
        if data.get("raw_scores") is True:
            fields.give("use_activation", False, "raw_scores")
        if isinstance(side := data.get("truncation_direction"), str):
            fields.give("truncation_side", side.lower(), "truncation_direction")
        if (end := data.get("truncate")) in ("NONE", "START", "END"):
            data["truncate"] = end != "NONE"
            fields.give("truncation_side", "left" if end == "START" else None, "truncate")

    @abstractmethod
    def input_count(self) -> int: ...

    @abstractmethod
    def writer(self, processor: InputProcessor, model: str) -> Writer: ...

    def _options(self, **own: Any) -> InputOptions:
        limit = -1 if self.truncate and self.truncate_prompt_tokens is None else self.truncate_prompt_tokens
        return InputOptions(
            truncate_to=limit, truncation_side=self.truncation_side, max_total_tokens=_MAX_TOTAL_TOKENS, **own
        )


class _EmbeddingFields(PoolingBody):
    needs = "embedding"

    dimensions: StrictInt | None = Field(None, description="Keep this many, and scale to unit length again.")
    add_special_tokens: bool = True
    prompt_name: str | None = Field(None, description="One of the model's named prompts, such as query.")
    input_type: str | None = None

    def _embeddings(
        self, processor: InputProcessor, inputs: Sequence[str | list[int]], normalizes: bool | None
    ) -> Embeddings:
        if processor.pooling.task is None:
            raise RequestError(NOT_AN_EMBEDDER, "model")
        by_type = _PROMPTS_BY_INPUT_TYPE.get(self.input_type or "", ())
        name = self.prompt_name or next((each for each in by_type if each in processor.pooling.prompts), None)
        options = self._options(add_special_tokens=self.add_special_tokens, prompt_name=name)
        make = processor.pooling_prompts(options, "input")
        prompts = [
            make.text(each) if isinstance(each, str) else make.tokens(processor.checked_ids(each, "input"))
            for each in inputs
        ]
        salted = [(prompt, self.cache_salt) for prompt in prompts]
        return Embeddings(processor, salted, self.dimensions, normalizes, self.priority)


class EmbeddingsBody(_EmbeddingFields):
    input: _Texts | _Ids | FailFastList[_Ids] = Field(description="A text, token ids, or a list of either.")
    encoding_format: Literal["float", "base64"] = "float"
    use_activation: bool | None = Field(None, validation_alias=AliasChoices("use_activation", "normalize"))

    def input_count(self) -> int:
        return len(self._inputs())

    def writer(self, processor: InputProcessor, model: str) -> Writer:
        if not self._inputs():
            raise RequestError("input must not be empty.", "input")
        embeddings = self._embeddings(processor, self._inputs(), self.use_activation)
        is_base64 = self.encoding_format == "base64"

        def write(reply: Writer) -> Json:
            data = [
                {
                    "object": "embedding",
                    "index": index,
                    "embedding": _base64(each) if is_base64 else each.tolist(),
                }
                for index, each in enumerate(embeddings.vectors())
            ]
            return _listing(reply, model, data)

        return PoolingWriter(embeddings.choices, "embd-", write)

    def _inputs(self) -> Sequence[Any]:
        is_one = isinstance(self.input, str) or (self.input and isinstance(self.input[0], int))
        return [self.input] if is_one else self.input


class OllamaEmbedBody(_EmbeddingFields, KeepAliveFields):
    input: _Texts = ""
    truncate: bool = Field(True, description="Cut a text that is too long, as Ollama does. False refuses it.")

    def input_count(self) -> int:
        return len(_as_list(self.input))

    def reply_if_empty(self) -> Json | None:
        return None if self.input else {"embeddings": []}

    def writer(self, processor: InputProcessor, model: str) -> Writer:
        began, loading = time.monotonic(), self.load_seconds
        embeddings = self._embeddings(processor, _as_list(self.input), normalizes=True)

        def write(reply: Writer) -> Json:
            return {
                "model": model,
                "embeddings": [each.tolist() for each in embeddings.vectors()],
                "total_duration": round((time.monotonic() - began + loading) * 1e9),
                "load_duration": round(loading * 1e9),
                "prompt_eval_count": reply.prompt_tokens,
            }

        return PoolingWriter(embeddings.choices, "embd-", write)


class OllamaEmbeddingBody(_EmbeddingFields, KeepAliveFields):
    """Ollama's older route, for one text."""

    prompt: StrictStr = ""

    def input_count(self) -> int:
        return 1

    def reply_if_empty(self) -> Json | None:
        return None if self.prompt else {"embedding": []}

    def writer(self, processor: InputProcessor, model: str) -> Writer:
        embeddings = self._embeddings(processor, [self.prompt], None)
        return PoolingWriter(
            embeddings.choices, "embd-", lambda _: {"embedding": embeddings.vectors()[0].tolist()}
        )


class _ScoringFields(PoolingBody):
    needs = "rerank"

    use_activation: bool | None = Field(
        None,
        description="False gives a reranker's logit. Unset follows the model, which usually has a sigmoid.",
    )
    instruction: str | None = Field(None, description="What Qwen3-Reranker is told to look for.")
    max_tokens_per_query: NonNegativeInt = 0
    max_tokens_per_doc: NonNegativeInt = 0

    def _scores(self, processor: InputProcessor, queries: Sequence[str], documents: Sequence[str]) -> Scores:
        if not (queries and documents):
            raise RequestError("There must be at least one query and one document.", "documents")
        options = self._options(
            instruction=self.instruction,
            max_query_tokens=self.max_tokens_per_query,
            max_document_tokens=self.max_tokens_per_doc,
        )
        return Scores(
            processor, queries, documents, options, self.use_activation, self.priority, self.cache_salt
        )


class ScoreBody(_ScoringFields):
    queries: _Texts = Field(validation_alias=AliasChoices("queries", "text_1", "data_1"))
    documents: _Texts = Field(validation_alias=AliasChoices("documents", "items", "text_2", "data_2"))

    def input_count(self) -> int:
        return len(_as_list(self.documents))

    def writer(self, processor: InputProcessor, model: str) -> Writer:
        scores = self._scores(processor, _as_list(self.queries), _as_list(self.documents))

        def write(reply: Writer) -> Json:
            data = [
                {"index": index, "object": "score", "score": each}
                for index, each in enumerate(scores.scores())
            ]
            return _listing(reply, model, data)

        return PoolingWriter(scores.choices, "score-", write)


class _Document(RequestModel):
    text: StrictStr


class RerankBody(_ScoringFields):
    query: StrictStr
    documents: FailFastList[StrictStr | _Document] | StrictStr
    top_n: NonNegativeInt = Field(0, description="How many of the best to return. 0 is all.")
    return_documents: bool = True

    def input_count(self) -> int:
        return len(_as_list(self.documents))

    def writer(self, processor: InputProcessor, model: str) -> Writer:
        texts = [each if isinstance(each, str) else each.text for each in _as_list(self.documents)]
        scores, top_n, has_texts = (
            self._scores(processor, [self.query], texts),
            self.top_n,
            self.return_documents,
        )

        def write(reply: Writer) -> Json:
            ranked = sorted(enumerate(scores.scores()), key=lambda entry: -entry[1])
            results = [
                {"index": index, "relevance_score": score}
                | ({"document": {"text": texts[index]}} if has_texts else {})
                for index, score in ranked[: top_n or None]
            ]
            return {"id": reply.id, "model": model, "usage": _usage(reply), "results": results}

        return PoolingWriter(scores.choices, "rerank-", write)


POOLING: Mapping[str, type[PoolingBody]] = {
    "/v1/embeddings": EmbeddingsBody,
    "/api/embed": OllamaEmbedBody,
    "/api/embeddings": OllamaEmbeddingBody,
    **dict.fromkeys(("/score", "/v1/score"), ScoreBody),
    **dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), RerankBody),
}


def _as_list(given: str | Sequence[Any]) -> Sequence[Any]:
    return [given] if isinstance(given, str) else given


def _base64(vector: Floats) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


def _usage(reply: Writer) -> Json:
    return {"prompt_tokens": reply.prompt_tokens, "total_tokens": reply.prompt_tokens}


def _listing(reply: Writer, model: str, data: list[Json]) -> Json:
    head = {"id": reply.id, "object": "list", "created": reply.created, "model": model}
    return head | {"data": data, "usage": _usage(reply)}
