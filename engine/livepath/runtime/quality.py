"""Measures the KL divergence of a quantised model's predictions from the original's."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from livepath.errors import GenerationError, SettingsError
from livepath.runtime.engine import Engine
from livepath.runtime.sequence import Sequence
from livepath.sampling.params import SamplingParams

PASSAGE_TOKENS = 256
_OPENINGS = (
    "The history of the bicycle begins",
    "def parse_header(line):\n",
    "Once upon a time, in a village by the sea,",
    "Photosynthesis is the process by which",
    "Dear committee,\n\nI am writing to",
    "To solve a quadratic equation,",
    "The central bank announced on Tuesday that",
    "Here is a simple recipe for",
)


@dataclass(frozen=True)
class Divergence:
    tokens: int
    mean_kl: float
    same_top: float  # the share of positions where both find the same token likeliest


def passages_of(reference: Engine, text: str | None) -> list[list[int]]:
    """Pieces of `text`, or else what the reference itself writes from fixed openings and seeds."""
    processor = reference.processor
    length = min(PASSAGE_TOKENS, processor.max_model_len)
    if text is not None:
        tokens = processor.tokenizer.encode(text)
        if not tokens:
            raise SettingsError("--text holds no text.")
        return [tokens[start : start + length] for start in range(0, len(tokens), length)]
    sequences = []
    for seed, opening in enumerate(_OPENINGS):
        prompt = processor.token_prompt(processor.tokenizer.encode(opening)[: length - 1])
        params = SamplingParams(
            seed=seed, top_p=0.9, max_tokens=length - len(prompt.token_ids), ignore_eos=True
        )
        sequences += Sequence.for_request(processor.request(prompt, params))
    for _ in reference.run(sequences):
        pass
    return [sequence.token_ids for sequence in sequences]


def divergence(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> Divergence:
    """Each pair is the reference's logits for a passage, and the other model's."""
    tokens, total, agreed = 0, 0.0, 0
    for expected, actual in pairs:
        if not (expected.isfinite().all() and actual.isfinite().all()):
            raise GenerationError("The model produced logits that are not finite.")
        truth, guess = expected.log_softmax(1), actual.log_softmax(1)
        total += float((truth.exp() * (truth - guess)).sum())
        agreed += int((truth.argmax(1) == guess.argmax(1)).sum())
        tokens += len(truth)
    return Divergence(tokens, total / tokens, agreed / tokens)
