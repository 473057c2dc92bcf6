"""The texts of one request to embed or to score: their choices to run, and the results once they have."""

from collections.abc import Sequence

import numpy as np

from livepath.errors import RequestError
from livepath.inputs.pooling import InputOptions
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt
from livepath.layers.pooling import Floats
from livepath.outputs.choice import Choice, choices_for

NOT_AN_EMBEDDER = "This model does not compute embeddings. That takes an embedding model, or --task embed."
NOT_A_RERANKER = (
    "This model does not score texts. That takes a reranker, an embedding model, or --task score."
)


class Embeddings:
    def __init__(
        self,
        processor: InputProcessor,
        inputs: Sequence[tuple[Prompt, str | None]],
        dimensions: int | None = None,
        normalizes: bool | None = None,
        priority: int = 0,
    ) -> None:
        """Each prompt comes with its cache salt."""
        if processor.pooling.task == "rerank":
            raise RequestError("This model is a reranker, and computes no embeddings.", "model")
        most = processor.embedding_size
        if dimensions is not None and (type(dimensions) is not int or not 1 <= dimensions <= most):
            raise RequestError(f"dimensions must be from 1 to {most}; got {dimensions!r:.40}", "dimensions")
        self._dimensions = dimensions or processor.pooling.dimensions
        self._normalizes = (
            (processor.pooling.normalizes or bool(dimensions)) if normalizes is None else normalizes
        )
        self.choices = [_choice(processor, prompt, salt, priority) for prompt, salt in inputs]

    def vectors(self) -> list[Floats]:
        cut = [_pooled(choice)[: self._dimensions] for choice in self.choices]
        return list(map(_unit, cut)) if self._normalizes else cut


class Scores:
    """A reranker reads each pair together. An embedding model gives the cosine of the two embeddings."""

    def __init__(
        self,
        processor: InputProcessor,
        queries: Sequence[str],
        documents: Sequence[str],
        options: InputOptions,
        activates: bool | None = None,
        priority: int = 0,
        cache_salt: str | None = None,
    ) -> None:
        if processor.pooling.task is None:
            raise RequestError(NOT_A_RERANKER, "model")
        if len(queries) not in (1, len(documents)):
            message = (
                f"Give one query, or one for each of the {len(documents)} documents; got {len(queries)}."
            )
            raise RequestError(message, "queries")
        self._is_cosine = processor.pooling.task == "embedding"
        self._dimensions = processor.pooling.dimensions
        self._has_sigmoid = processor.pooling.has_sigmoid if activates is None else activates
        prompts = processor.pooling_prompts(options, "documents")
        if self._is_cosine:
            inputs = [prompts.text(each, options.max_query_tokens) for each in queries]
            inputs += [prompts.text(each, options.max_document_tokens) for each in documents]
        else:
            inputs = [
                prompts.pair(queries[index % len(queries)], each) for index, each in enumerate(documents)
            ]
        self.choices = [_choice(processor, prompt, cache_salt, priority) for prompt in inputs]
        self.of_documents = self.choices[len(inputs) - len(documents) :]

    def scores(self) -> list[float]:
        if self._is_cosine:
            vectors = [_unit(_pooled(choice)[: self._dimensions]) for choice in self.choices]
            queries = len(self.choices) - len(self.of_documents)
            return [
                float((vectors[index % queries] * each).sum()) for index, each in enumerate(vectors[queries:])
            ]
        logits = [float(_pooled(choice)[0]) for choice in self.of_documents]
        return [float(np.exp(-np.logaddexp(0, -each))) for each in logits] if self._has_sigmoid else logits


def _choice(processor: InputProcessor, prompt: Prompt, cache_salt: str | None, priority: int) -> Choice:
    (choice,) = choices_for(processor.pooling_request(prompt, cache_salt, priority), processor.tokenizer)
    return choice


def _pooled(choice: Choice) -> Floats:
    assert choice.pooled is not None
    return choice.pooled


def _unit(vector: Floats) -> Floats:
    return vector / np.float32(max(np.sqrt(np.square(vector, dtype=np.float64).sum()), 1e-12))
