"""Generates a song's frames. Random numbers are drawn as in diffusers, so that seeds agree with it."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from livepath.errors import GenerationError
from livepath.music.depth import DepthDecoder
from livepath.music.language import GuidedPair, LanguageModel
from livepath.music.placement import Stage
from livepath.music.profile import Profile

CODE_IDS = range(151675, 151675 + 16384)
_END_ID = 151670
_GUIDANCE = 1.5
_TOP_K = 50


def compose(
    language: Stage[LanguageModel],
    depth: Stage[DepthDecoder],
    prompts: tuple[list[int], list[int]],
    most: int,
    generator: torch.Generator,
    profile: Profile,
    on_chunk: Callable[[], None],
) -> Iterator[Tensor]:
    """Each frame's hidden states, as `[codebook, width]`, until the song ends or there are `most`."""
    pair = GuidedPair(language.module(), prompts, most)
    for chunk in pair.chunks():
        on_chunk()
        with profile.timing("ar.prefill"):
            state = pair.read_prompt(chunk)
            logits = pair.logits(state)
    choose_finer = partial(_choose_finer, generator=generator)
    for index in range(most + 1):
        with profile.timing("ar.sampling"):
            token = _choose_coarse(logits, generator)
        if token == _END_ID:
            return
        hidden, coarse = state.float().cpu(), language.module().embed(token).float().cpu()
        with profile.timing(depth.bucket):
            finer = depth.module()(hidden, coarse, choose_finer)
        if index > 0:  # the first frame only answers the prompt's last token
            yield torch.cat([hidden[:1], finer.states])
        if index < most:
            embeddings = torch.cat([coarse, finer.embeddings])
            with profile.timing(language.bucket):
                state = pair.read_frame(
                    language.ops.activations(embeddings.sum(0, True) * len(embeddings) ** -0.5)
                )
                logits = pair.logits(state)


def guided(conditional: Tensor, unconditional: Tensor, strength: float) -> Tensor:
    return unconditional + (conditional - unconditional) * strength


def _choose_coarse(logits: Tensor, generator: torch.Generator) -> int:
    """Samples among the top-k codes of the conditional sequence, and the end token."""
    allowed = torch.cat([torch.tensor([_END_ID]), torch.arange(CODE_IDS.start, CODE_IDS.stop)])
    conditional, unconditional = logits[:, allowed]
    scores = guided(conditional, unconditional, _GUIDANCE).masked_fill(_is_weak(conditional), -math.inf)
    weights = torch.zeros(logits.shape[1])
    weights[allowed] = _top_weights(scores)
    return int(torch.multinomial(weights, 1, generator=generator))


def _choose_finer(logits: Tensor, generator: torch.Generator) -> int:
    return int(
        torch.multinomial(_top_weights(guided(logits[0], logits[1], _GUIDANCE)), 1, generator=generator)
    )


def _is_weak(scores: Tensor) -> Tensor:
    return scores < scores.topk(min(_TOP_K, len(scores))).values[-1]


def _top_weights(scores: Tensor) -> Tensor:
    weights = scores.masked_fill(_is_weak(scores), -math.inf).softmax(0)
    if weights.isnan().any():
        raise GenerationError("The model produced logits that are not finite.")
    return weights
