"""Times Livepath and transformers in bfloat16, turn about, on the same model and threads."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import click
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from livepath.config import EngineSettings
from livepath.machine import usable_cores
from livepath.runtime.loading import load_engine
from livepath.runtime.speed import DECODE_PROMPT_TOKENS, SpeedTest

PROMPT_TOKENS = 512
OUTPUT_TOKENS = 32


class Transformers:
    def __init__(self, model: str) -> None:
        self._model: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
        self._model.generation_config.eos_token_id = None
        self.weight_bytes = sum(parameter.nbytes for parameter in self._model.parameters())

    def prefill(self, sequences: int, prompt_tokens: int) -> float:
        return sequences * prompt_tokens / self._seconds(sequences, prompt_tokens, 1)

    def decode(self, sequences: int, output_tokens: int) -> float:
        whole = self._seconds(sequences, DECODE_PROMPT_TOKENS, output_tokens + 1)
        return sequences * output_tokens / (whole - self._seconds(sequences, DECODE_PROMPT_TOKENS, 1))

    def _seconds(self, sequences: int, prompt_tokens: int, output_tokens: int) -> float:
        prompts = torch.randint(self._model.config.vocab_size, (sequences, prompt_tokens))
        mask = torch.ones_like(prompts)
        start = time.perf_counter()
        self._model.generate(prompts, attention_mask=mask, max_new_tokens=output_tokens, do_sample=False)
        return time.perf_counter() - start


def read_bandwidth(threads: int) -> float:
    """Bytes per second, for the best of five vectorised passes over 2 GiB."""
    memory = np.ones(1 << 29, np.float32)
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, np.array_split(memory, threads)))
            seconds.append(time.perf_counter() - start)
    return memory.nbytes / min(seconds)


def _settled(measure: Callable[[], float]) -> float:
    time.sleep(0.2)  # the other engine's threads spin for a moment after their work
    return measure()


@click.command()
@click.argument("model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
@click.option("--threads", default=usable_cores(), show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(model: str, threads: int, rounds: int) -> None:
    """Print the median speed of each engine, and the median of each round's ratio."""
    torch.set_num_threads(threads)
    engine = load_engine(model, EngineSettings(threads=threads))
    peer = Transformers(model)
    sides = (SpeedTest(engine), peer)
    work = {f"Prefill {PROMPT_TOKENS}": [partial(side.prefill, 1, PROMPT_TOKENS) for side in sides]}
    work |= {f"Decode x{n}": [partial(side.decode, n, OUTPUT_TOKENS) for side in sides] for n in (1, 8, 32)}

    click.echo(f"{model}: {engine.description}\n")
    click.echo("| Tokens per second | Livepath | transformers | Ratio |\n|---|---|---|---|")
    speeds = {}
    for name, measures in work.items():
        _warm_up, *pairs = [[_settled(measure) for measure in measures] for _ in range(rounds + 1)]
        speeds[name], theirs = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(ours / other for ours, other in pairs)
        click.echo(f"| {name} | {speeds[name]:.1f} | {theirs:.1f} | {ratio:.2f} |")
    used, limit = speeds["Decode x1"] * peer.weight_bytes, read_bandwidth(threads)
    click.echo(
        f"\nDecode x1 reads {used / 1e9:.1f} GB/s, {used / limit:.0%} of a measured {limit / 1e9:.1f}."
    )


if __name__ == "__main__":
    main()
