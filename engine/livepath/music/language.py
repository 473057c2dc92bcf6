"""The language model, which reads the prompt and then each frame that has been chosen."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from livepath.cache import blocks_for
from livepath.graph import GraphCapturer, GraphRunner, SequenceInput
from livepath.layers import Loader
from livepath.models.decoder import Llama
from livepath.models.llama import LlamaConfig

_CHUNK_TOKENS = 128


class LanguageModel:
    def __init__(self, config: LlamaConfig, loader: Loader) -> None:
        self.config = config
        self.ops = loader.ops
        self.model = Llama(config, loader)

    def embed(self, token_id: int) -> Tensor:
        return self.model.embedding.embed(torch.tensor([token_id], dtype=torch.int32))


class GuidedPair:
    """One song's two sequences, with and without its prompt, in a paged cache of their own."""

    def __init__(self, language: LanguageModel, prompts: tuple[list[int], list[int]], frames: int) -> None:
        self._ops = language.ops
        self._model = language.model
        self._prompts = prompts
        self._length = 0
        each = blocks_for(len(prompts[0]) + frames)
        self._blocks = range(each), range(each, 2 * each)
        caches = language.ops.caches(language.config.cache_layout(), 2 * each)
        # A frame is given as an embedding, and steps that have those are never captured.
        self._graph_runner = GraphRunner(
            self._ops,
            partial(self._model.forward, caches=caches),
            GraphCapturer(None),
            2 * _CHUNK_TOKENS,
            2,
            each,
        )

    def chunks(self) -> Iterator[slice]:
        starts = range(0, len(self._prompts[0]), _CHUNK_TOKENS)
        return (slice(start, start + _CHUNK_TOKENS) for start in starts)

    def read_prompt(self, chunk: slice) -> Tensor:
        return self._run([prompt[chunk] for prompt in self._prompts], {})

    def read_frame(self, embedding: Tensor) -> Tensor:
        return self._run([[0], [0]], {0: embedding})

    def logits(self, hidden: Tensor) -> Tensor:
        return self._model.logits(hidden).float().cpu()

    def _run(self, token_ids: list[list[int]], embeddings: dict[int, Tensor]) -> Tensor:
        """Each sequence's last hidden state."""
        spans = [
            SequenceInput(own, self._length, blocks, embeddings=embeddings)
            for own, blocks in zip(token_ids, self._blocks, strict=True)
        ]
        count = len(token_ids[0])
        self._length += count
        return self._ops.take_rows(self._graph_runner.run(spans), [count - 1, 2 * count - 1])
