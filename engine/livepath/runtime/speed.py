"""Times prefill and decode through the ordinary step loop, so scheduling and sampling are included."""

import random
import time

from livepath.runtime.engine import Engine
from livepath.runtime.sequence import Sequence
from livepath.sampling.params import SamplingParams


class SpeedTest:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._random = random.Random(0)

    def prefill(self, sequences: int, prompt_tokens: int) -> float:
        """Prompt tokens per second, up to each sequence's first token."""
        batch = self._batch(sequences, prompt_tokens, 1)
        start = time.perf_counter()
        for _ in self._engine.run(batch):
            pass
        return sequences * prompt_tokens / (time.perf_counter() - start)

    def decode(self, sequences: int, prompt_tokens: int, output_tokens: int) -> float:
        """Generated tokens per second, after the step that gives the first."""
        batch = self._batch(sequences, prompt_tokens, output_tokens + 1)
        updates = self._engine.run(batch)
        next(updates)
        start, before = time.perf_counter(), sum(sequence.generated for sequence in batch)
        for _ in updates:
            pass
        return (sum(sequence.generated for sequence in batch) - before) / (time.perf_counter() - start)

    def _batch(self, sequences: int, prompt_tokens: int, output_tokens: int) -> list[Sequence]:
        """Prompts are random and never repeated, so the prefix cache does not help."""
        processor = self._engine.processor
        params = SamplingParams(temperature=0, max_tokens=output_tokens, ignore_eos=True)
        prompts = (
            self._random.choices(range(processor.vocab_size), k=prompt_tokens) for _ in range(sequences)
        )
        return [
            Sequence.for_request(processor.request(processor.token_prompt(each), params))[0]
            for each in prompts
        ]
