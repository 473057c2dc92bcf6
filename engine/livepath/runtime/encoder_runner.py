"""Runs a multimodal model's encoder before a step, and hands its output to the decoder."""

from collections.abc import Sequence

from livepath.graph import SequenceInput
from livepath.inputs.encoder_cache import EncoderCache
from livepath.models.base import EncoderDecoderModel, MultimodalModel
from livepath.multimodal import MultimodalItem, rotary_positions
from livepath.ops import Caches
from livepath.vision import LazyTower


class EncoderRunner:
    def __init__(
        self, model: MultimodalModel | LazyTower, caches: Caches, encoder_cache: EncoderCache
    ) -> None:
        self._model = model
        self._caches = caches
        self._encoder_cache = encoder_cache

    def prepare(
        self, inputs: list[SequenceInput], media: list[Sequence[MultimodalItem]]
    ) -> list[SequenceInput]:
        """Returns what the decoder must compute of each input, given all the media of its sequence."""
        prepared, unfinished = [], []
        try:
            for each, items in zip(inputs, media, strict=True):
                prepared.append(self._prepare_one(each, items))
                end = each.first_position + len(each.token_ids)
                unfinished += [item for item in items if item.start < end < item.end]
        finally:
            self._encoder_cache.trim(unfinished)
        return prepared

    def _prepare_one(self, given: SequenceInput, items: Sequence[MultimodalItem]) -> SequenceInput:
        start, end = given.first_position, given.first_position + len(given.token_ids)
        encoded = {}  # the rows of encoder output in this input, by the first position that they fill
        for item in items:
            if item.overlaps(start, end):
                output = self._encoder_cache.get(item, self._model.encode)
                encoded[max(item.start - start, 0)] = output[max(start - item.start, 0) : end - item.start]
        if not isinstance(self._model, EncoderDecoderModel):
            rotary = rotary_positions(items, start, end) if items and items[0].grid else None
            return given._replace(embeddings=encoded, rotary_positions=rotary)

        # The one item opens the sequence. Its positions hold cross-attention keys and values, and are not
        # given to the decoder, which counts its own positions from the item's end.
        (item,) = items
        if encoded and len(encoded[0]):
            self._model.store_cross_attention(encoded[0], start, given.blocks, self._caches)
        text = given.token_ids[max(item.end - start, 0) :]
        return given._replace(token_ids=text, first_position=max(start - item.end, 0))
