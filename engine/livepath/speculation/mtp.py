"""Drafts with Qwen3.5's multi-token prediction layer.

Its row for position p joins the target's hidden state there with token p + 1, and predicts token p + 2.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from torch import Tensor

from livepath.errors import GenerationError
from livepath.graph import ForwardBatch, SequenceInput
from livepath.layers import ForwardContext, LayerInfo, Loader
from livepath.models.decoder import Llama
from livepath.models.llama import FULL, LlamaConfig
from livepath.ops import Caches, CacheShape
from livepath.speculation.proposer import DraftContext, DraftInput, FeatureBuffer, Proposer, extend_drafts


def mtp_cache_shape(config: LlamaConfig) -> CacheShape:
    return replace(config.cache_shape(), layers=1)


class MtpLayer:
    """One more of the trunk's own layers, between the trunk's own embedding and head."""

    def __init__(self, config: LlamaConfig, trunk: Llama, loader: Loader) -> None:
        self._ops, self._trunk = loader.ops, trunk
        self._width = config.hidden_size
        self._token_norm = config.load_norm(loader.at("pre_fc_norm_embedding"), self._width)
        self._hidden_norm = config.load_norm(loader.at("pre_fc_norm_hidden"), self._width)
        self._join = loader.linear({"fc": self._width}, 2 * self._width)
        info = LayerInfo(config.num_hidden_layers, FULL, 0, config.load_rotary(loader.ops, FULL))
        self._layer = config.load_layer(loader.at("layers.0"), info)
        self._norm = config.load_norm(loader.at("norm"), self._width)

    def forward(self, step: ForwardBatch, hidden: Tensor, caches: Caches) -> Tensor:
        both = self._ops.empty(hidden.shape[0], 2 * self._width)
        self._token_norm(self._trunk.embedding.embed(step.token_ids), both[:, : self._width])
        self._hidden_norm(hidden, both[:, self._width :])
        residual = self._join(both)
        self._layer.forward(residual, ForwardContext(step, caches))
        return self._norm(residual)


class MtpProposer(Proposer):
    reads_hidden = True

    def __init__(self, context: DraftContext, config: LlamaConfig, trunk: Llama, layer: MtpLayer) -> None:
        self._ops, self._config, self._trunk = context.ops, config, trunk
        self._context = context.max_model_len
        self._hidden = FeatureBuffer(context.ops, context.max_rows, config.hidden_size)
        self.caches = Caches(context.ops.cache(mtp_cache_shape(config), context.blocks))
        self._graph_runner = context.graph_runner(
            lambda step: layer.forward(step, self._hidden.rows_for(step), self.caches)
        )

    def propose(self, batch: Sequence[DraftInput]) -> None:
        # Rows that were drafted before are written again, now from the target's real states.
        active = [each for each in batch if len(each.token_ids) > each.start + 1]
        spans = [
            SequenceInput(each.token_ids[each.start + 1 : each.end + 1], each.start, each.blocks)
            for each in active
        ]
        states = [each.hidden[: len(span.token_ids)] for each, span in zip(active, spans, strict=True)]
        while spans:
            hidden = self.run(spans, states)
            ends = accumulate(len(span.token_ids) for span in spans)
            last_rows = [end - 1 for end, each in zip(ends, active, strict=True) if each.wanted]
            active = [each for each in active if each.wanted]
            if not active:
                return
            hidden = self._ops.take_rows(hidden, last_rows)
            unfinished = extend_drafts(self._ops, self._trunk.logits(hidden), active)
            active, states = (
                [active[index] for index in unfinished],
                [hidden[index, None] for index in unfinished],
            )
            spans = [
                SequenceInput(
                    each.drafting.tokens[-1:], each.end + len(each.drafting.tokens) - 1, each.blocks
                )
                for each in active
            ]

    def run(self, spans: Sequence[SequenceInput], states: Sequence[Tensor]) -> Tensor:
        """The layer's output for every row. Nothing is written unless all the rows are valid."""
        for span, hidden in zip(spans, states, strict=True):
            self._check(span, hidden)
        self._hidden.fill(states)
        return self._graph_runner.run(spans)

    def _check(self, span: SequenceInput, hidden: Tensor) -> None:
        config, rows = self._config, len(span.token_ids)
        if not 0 <= min(span.token_ids) <= max(span.token_ids) < config.vocab_size:
            raise GenerationError(f"MTP was given a token outside the vocabulary of {config.vocab_size}.")
        if hidden.shape != (rows, config.hidden_size):
            raise GenerationError(
                f"MTP needs {rows} hidden rows of {config.hidden_size} values, not {list(hidden.shape)}."
            )
        if not 0 <= span.first_position <= self._context - rows:
            raise GenerationError(f"MTP was given a position past the context of {self._context}.")
