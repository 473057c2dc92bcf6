"""The decoder that every text family shares: an embedding, a stack of layers and an output head."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

from torch import Tensor

from livepath.graph import ForwardBatch
from livepath.layers import (
    Attention,
    ForwardContext,
    LayerInfo,
    Loader,
    RmsNorm,
    TokenMixer,
)
from livepath.layers.lora import EmbeddingUpdate
from livepath.models.base import Model
from livepath.ops import AttentionMetadata, Caches, Ops

if TYPE_CHECKING:
    from livepath.models.llama import LlamaConfig


class Layer(Protocol):
    input_layernorm: RmsNorm
    mixer: TokenMixer

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        """Adds the layer's output to the residual stream, in place."""


class LlamaLayer:
    def __init__(self, config: "LlamaConfig", loader: Loader, info: LayerInfo) -> None:
        self.input_layernorm = config.load_norm(loader.at("input_layernorm"), config.hidden_size)
        self.mixer = config.load_mixer(loader, info)
        self._post_attention_layernorm = config.load_norm(
            loader.at("post_attention_layernorm"), config.hidden_size
        )
        self._mlp = config.load_mlp(loader.at("mlp"), info.index)
        self._scale = config.scales().residual

    def forward(self, residual: Tensor, context: ForwardContext) -> None:
        attended = self.mixer.forward(self.input_layernorm(residual), context)
        self.mixer.o_proj.add_to(residual, attended, self._scale)
        self._mlp.add_to(residual, self._post_attention_layernorm(residual), self._scale)


class Llama(Model):
    def __init__(self, config: "LlamaConfig", loader: Loader) -> None:
        # Tied weights are saved under either name, or both.
        tables = ["model.embed_tokens", "lm_head"]
        if config.tie_word_embeddings:
            tables = [name for name in tables if loader.has(name)] or tables
        matrices = [loader.embedding(name, config.vocab_size, config.hidden_size) for name in tables]
        self.embedding, self.head = matrices[0], matrices[-1]
        self._embedding_updates: Sequence[EmbeddingUpdate] = ()
        if adapters := loader.adapters:
            self._embedding_updates = adapters.embedding_updates(config.vocab_size, config.hidden_size)
            self.head = adapters.applied_to_head(self.head, config.vocab_size, config.hidden_size)
        self._layers = [
            config.load_layer(loader.at(f"model.layers.{info.index}"), info)
            for info in layer_infos(config, loader.ops)
        ]
        self._scales = config.scales()
        self._norm = config.load_norm(loader.at("model.norm"), config.hidden_size)
        self._ops, self.width = loader.ops, config.hidden_size
        self._taps: Sequence[int] = ()
        # Once this layer has cached a prompt's keys and values, only the rows that give logits need go on.
        self._last_writer = None if adapters else _last_cache_writer(self._layers)

    def tap(self, layers: Sequence[int]) -> None:
        """Makes `forward` append the residual stream after these layers to each hidden state, for DSpark.

        Layer -1 is the embedding.
        """
        self._taps = layers

    def forward(self, batch: ForwardBatch, caches: Caches) -> Tensor:
        residual = self._embed(batch)
        context = ForwardContext(
            batch, caches, self._image_attention(batch), self._layer_inputs(batch, residual)
        )
        output = self._ops.empty(residual.shape[0], self.width * (1 + len(self._taps)))
        skips_rows = batch.may_skip_rows and sum(map(len, batch.needed_runs())) < len(residual)
        self._copy_tap(-1, residual, output)
        for index, layer in enumerate(self._layers):
            if skips_rows and index == self._last_writer:
                self._finish_needed_rows(self._layers[index:], residual, context, output)
                return output
            layer.forward(residual, context)
            self._add_deepstack(index, batch, residual)
            self._copy_tap(index, residual, output)
        self._norm(residual, output[:, : self.width])
        return output

    def _embed(self, batch: ForwardBatch) -> Tensor:
        residual = self.embedding.embed(batch.token_ids, self._scales.embedding)
        for update in self._embedding_updates:
            update.add_to(residual, batch.token_ids, self._scales.embedding)
        # A multimodal encoder's output replaces the embeddings of its placeholder tokens.
        for first, given in batch.embeddings.items():
            self._ops.copy(given[:, None, : self.width], residual[first : first + len(given), None])
        return residual

    def _add_deepstack(self, layer: int, batch: ForwardBatch, residual: Tensor) -> None:
        """After its embeddings, Qwen3-VL's tower gives features to add after each of the first layers."""
        for first, given in batch.embeddings.items():
            if (features := given[:, (layer + 1) * self.width : (layer + 2) * self.width]).numel():
                self._ops.add(residual[first : first + len(given)], features)

    def _image_attention(self, batch: ForwardBatch) -> dict[str, AttentionMetadata]:
        return {}

    def _layer_inputs(self, batch: ForwardBatch, embedded: Tensor) -> Tensor | None:
        return None

    def _finish_needed_rows(
        self, layers: Sequence[Layer], residual: Tensor, context: ForwardContext, output: Tensor
    ) -> None:
        """Caches every row in the first of `layers`, and then runs them all on the needed rows alone."""
        assert isinstance(layers[0].mixer, Attention)
        layers[0].mixer.store_kv(layers[0].input_layernorm(residual), context)
        runs = [run for run in context.batch.needed_runs() if run]
        if rows := [row for run in runs for row in run]:
            residual, context = self._ops.take_rows(residual, rows), context.narrowed(self._ops, rows)
            for layer in layers:
                layer.forward(residual, context)
            for run, own in zip(runs, residual.split(list(map(len, runs))), strict=True):
                self._norm(own, output[run.start : run.stop, : self.width])

    def _copy_tap(self, layer: int, residual: Tensor, output: Tensor) -> None:
        for column, tapped in enumerate(self._taps, start=1):
            if tapped == layer:
                self._ops.copy(
                    residual[:, None], output[:, None, column * self.width : (column + 1) * self.width]
                )

    def final_hidden(self, hidden: Tensor) -> Tensor:
        return hidden[:, : self.width]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.head(self.final_hidden(hidden), self._scales.logits)


def _last_cache_writer(layers: Sequence[Layer]) -> int | None:
    """Finds the last layer that keeps anything of a token, if that is plain attention."""
    for index, layer in reversed(list(enumerate(layers))):
        if not isinstance(layer.mixer, Attention):
            break
        if layer.mixer.writes_cache:
            return index
    return None


def layer_infos(config: "LlamaConfig", ops: Ops) -> Iterator[LayerInfo]:
    kinds = config.resolved_layer_types()
    rotaries = {kind: config.load_rotary(ops, kind) for kind in set(kinds)}
    for index, (kind, cache_index) in enumerate(zip(kinds, config.cache_indices(), strict=True)):
        yield LayerInfo(index, kind, cache_index, rotaries[kind])
