"""Drafts a whole block in one pass of a small Qwen3 stack, and then corrects it from left to right.

The stack attends to the target's own residuals, which are projected straight into its cache.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livepath.errors import ModelError
from livepath.graph import ForwardBatch, SequenceInput
from livepath.layers import Attention, ForwardContext, Loader
from livepath.models.decoder import Llama, LlamaLayer, layer_infos
from livepath.models.llama import FULL, SLIDING
from livepath.ops import AttentionMetadata
from livepath.speculation.dspark_config import DsparkConfig
from livepath.speculation.proposer import DraftContext, DraftInput, FeatureBuffer, Proposer, extend_drafts


class Dspark:
    def __init__(self, config: DsparkConfig, target: Llama, target_vocabulary: int, loader: Loader) -> None:
        self.config = config
        self._ops = loader.ops
        width, vocabulary = config.hidden_size, config.draft_vocab_size or config.vocab_size
        self.feature_width = len(config.target_layer_ids) * (config.target_hidden_size or width)
        self._join = loader.linear({"fc": width}, self.feature_width)
        self._feature_norm = config.load_norm(loader.at("hidden_norm"), width)
        self._layers = [
            LlamaLayer(config, loader.at(f"layers.{info.index}"), info)
            for info in layer_infos(config, loader.ops)
        ]
        self._norm = config.load_norm(loader.at("norm"), width)

        is_reduced = vocabulary != config.vocab_size
        self._target_ids = _target_ids(loader, vocabulary, target_vocabulary) if is_reduced else None
        self._target_vocabulary = target_vocabulary
        has_embedding, has_head = loader.has("embed_tokens"), loader.has("lm_head") or is_reduced
        if not (has_embedding and has_head) and (width, config.vocab_size) != (
            target.width,
            target_vocabulary,
        ):
            raise ModelError(
                "The DSpark draft borrows the target's embedding or head, but their sizes differ."
            )
        self._embedding = (
            loader.linear({"embed_tokens": config.vocab_size}, width) if has_embedding else target.embedding
        )
        self._head = loader.linear({"lm_head": vocabulary}, width) if has_head else target.head
        self._markov = [
            loader.linear({f"markov_head.{name}": rows}, config.markov_rank)
            for name, rows in (("markov_w1", config.vocab_size), ("markov_w2", vocabulary))
            if config.markov_rank
        ]

    def store_kv(self, features: Tensor, context: ForwardContext) -> Tensor:
        joined = self._feature_norm(self._join(features))
        for layer in self._layers:
            assert isinstance(layer.mixer, Attention)
            layer.mixer.store_kv(joined, context)
        return joined

    def forward(self, context: ForwardContext) -> Tensor:
        residual = self._embedding.embed(context.batch.token_ids)
        for layer in self._layers:
            layer.forward(residual, context)
        return self._norm(residual)

    def base_logits(self, hidden: Tensor) -> Tensor:
        logits = self._head(hidden)
        if (kept := self.config.dspark_draft_topk) is not None:
            logits.masked_fill_(logits < logits.topk(kept).values[:, -1:], -torch.inf)
        return logits

    def corrected(self, logits: Tensor, previous: Sequence[int]) -> Tensor:
        """Over the target's vocabulary, given the token before each row."""
        if self._markov:
            first, second = self._markov
            second.add_to(logits, first.embed(self._ops.indices(previous)))
        if self._target_ids is None:
            return logits[:, : self._target_vocabulary]
        spread = np.full((len(logits), self._target_vocabulary), -np.inf, np.float32)
        spread[:, self._target_ids] = logits.float().cpu().numpy()
        return torch.from_numpy(spread)


def _target_ids(loader: Loader, vocabulary: int, target_vocabulary: int) -> NDArray[np.int64]:
    ids: NDArray[np.int64] = np.arange(vocabulary) + loader.floats("d2t", vocabulary).long().numpy()
    if not 0 <= ids.min() <= ids.max() < target_vocabulary:
        raise ModelError("The DSpark draft's d2t maps a token outside the target's vocabulary.")
    return ids


class DsparkProposer(Proposer):
    reads_hidden = True

    def __init__(self, context: DraftContext, model: Dspark) -> None:
        self._ops, self._model = context.ops, model
        self._first_slot = int(not model.config.sample_from_anchor)
        self._slots = context.draft_tokens + self._first_slot
        self.caches = context.ops.caches(model.config.cache_layout(), context.blocks)
        self._features = FeatureBuffer(context.ops, context.max_rows, model.feature_width)
        self._limits = [context.ops.inputs(context.max_rows) for _ in range(2)]  # anchors, and blocks' ends
        self._remember = context.graph_runner(
            lambda step: model.store_kv(self._features.rows_for(step), ForwardContext(step, self.caches))
        )
        self._draft = context.graph_runner(
            lambda step: model.forward(ForwardContext(step, self.caches, self._attention_metadata(step)))
        )

    def reach(self, wanted: int) -> int:
        # The slots see each other, so there are always as many, however few are wanted.
        return max(wanted, self._slots - 1)

    def propose(self, batch: Sequence[DraftInput]) -> None:
        self._features.fill([each.hidden[:, -self._model.feature_width :] for each in batch])
        self._remember.run(
            [SequenceInput(each.token_ids[each.start : each.end], each.start, each.blocks) for each in batch]
        )
        active = [each for each in batch if each.wanted]
        if not active:
            return
        logits = self._block_logits(active)
        rows = list(range(self._first_slot, len(logits), self._slots))
        while active:
            previous = [(each.drafting.tokens or each.token_ids)[-1] for each in active]
            corrected = self._model.corrected(self._ops.take_rows(logits, rows), previous)
            unfinished = extend_drafts(self._ops, corrected, active)
            active, rows = [active[index] for index in unfinished], [rows[index] + 1 for index in unfinished]

    def _block_logits(self, batch: Sequence[DraftInput]) -> Tensor:
        """The block's keys and values lie where the next step's real ones will replace them."""
        masks = [self._model.config.mask_token_id] * (self._slots - 1)
        anchors = np.repeat([each.end for each in batch], self._slots)
        for limit, positions in zip(self._limits, (anchors, anchors + len(masks)), strict=True):
            limit.host[: len(positions)] = positions
            limit.send(len(positions))
        spans = [SequenceInput([each.token_ids[-1], *masks], each.end, each.blocks) for each in batch]
        return self._model.base_logits(self._draft.run(spans))

    def _attention_metadata(self, step: ForwardBatch) -> dict[str, AttentionMetadata]:
        anchors, ends = (each.device[: step.token_ids.shape[0]] for each in self._limits)
        causal = replace(step.attention_metadata, anchors=anchors)
        whole_block = replace(causal, positions=ends)
        return {
            FULL: whole_block,
            SLIDING: whole_block if self._model.config.sliding_window_non_causal else causal,
        }
