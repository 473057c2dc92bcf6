"""`python -m benchmarks.engine.whisper`: Whisper over HTTP, beside transformers. It needs espeak-ng."""

import io
import subprocess
import time
from collections.abc import Callable
from difflib import SequenceMatcher
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median
from typing import Any

import click
import openai
import soundfile
import soxr
import torch
import transformers

from benchmarks.engine.bench import Bench, interleaved
from benchmarks.engine.serving import running_server
from livepath.machine import usable_cores

_SENTENCES = [
    "The library opens at nine and closes at five.",
    "Please bring your card if you want to borrow a book.",
    "The reading room is on the second floor, next to the maps.",
    "Children are welcome, but they must stay with an adult.",
    "There is a small cafe in the garden behind the building.",
    "On Friday evenings a local writer reads from a new novel.",
    "If you lose a book, tell us as soon as you can.",
    "We are closed on public holidays and in the last week of August.",
    "You can also renew a loan by telephone.",
    "Thank you for listening, and we hope to see you soon.",
]
# How many sentences each clip has, and the language that is given.
_CASES = [(1, "en"), (1, None), (6, "en"), (10, "en")]


def _ours(client: openai.OpenAI, model: str, wav: bytes, language: str | None) -> str:
    return client.audio.transcriptions.create(model=model, file=wav, language=language or openai.omit).text


def _theirs(model: Any, processor: Any, wav: bytes, language: str | None) -> str:
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    is_long = len(samples) > 30 * rate
    padding = {"truncation": False, "padding": "longest"} if is_long else {}
    inputs = processor(
        soxr.resample(samples, rate, 16_000), sampling_rate=16_000, return_tensors="pt", **padding
    )
    token_ids = model.generate(**inputs, language=language, return_timestamps=is_long)
    return str(processor.decode(token_ids[0], skip_special_tokens=True))


def _seconds(transcribe: Callable[[], str]) -> float:
    began = time.perf_counter()
    transcribe()
    return time.perf_counter() - began


@click.command(context_settings={"show_default": True})
@click.argument("name", default="openai/whisper-tiny")
@click.option("--threads", default=usable_cores())
@click.option("--rounds", default=3)
def main(name: str, threads: int, rounds: int) -> None:
    """Print a Markdown table of median seconds, from rounds in which the two take turns."""
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    peer = (
        transformers.WhisperForConditionalGeneration.from_pretrained(name),
        transformers.WhisperProcessor.from_pretrained(name),
    )
    click.echo(f"| {name} | Livepath | transformers | Words alike |\n|---|---|---|---|")
    # A clip is timed several times, so its encoding must not be kept.
    with running_server(Bench(Path(), threads), name, "--no-enable-prefix-caching") as (port, _):
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused")
        for count, language in _CASES:
            speak = ["espeak-ng", "-s", "135", "--stdout", " ".join(_SENTENCES[:count])]
            wav = subprocess.run(speak, capture_output=True, check=True).stdout
            both = partial(_ours, client, name, wav, language), partial(_theirs, *peer, wav, language)
            words = [each().split() for each in both]  # this warms them up too
            alike = SequenceMatcher(None, words[0], words[1]).ratio()
            ours, theirs = interleaved([partial(_seconds, each) for each in both], rounds)
            label = (
                f"{soundfile.info(io.BytesIO(wav)).duration:.0f} s{'' if language else ', language detected'}"
            )
            ratio = median(map(truediv, theirs, ours))
            click.echo(
                f"| {label} | {median(ours):.2f} | {median(theirs):.2f} ({ratio:.2f}x) | {alike:.0%} |"
            )


if __name__ == "__main__":
    main()
