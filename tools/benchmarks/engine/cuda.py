"""`python -m benchmarks.engine.cuda`: tokens a second on a GPU, beside transformers' `generate`."""

import time
from collections.abc import Callable
from functools import partial
from operator import truediv
from statistics import median
from typing import Any

import click
import torch
import transformers

from benchmarks.engine.bench import interleaved
from livepath import LLM, SamplingParams
from livepath.errors import LivepathError

Prompts = list[list[int]]


def _ours(llm: LLM, prompts: Prompts, tokens: int) -> Prompts:
    params = SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True)
    return [list(result.outputs[0].token_ids) for result in llm.generate(prompts, params)]


def _theirs(model: Any, prompts: Prompts, tokens: int) -> Prompts:
    ids = torch.tensor(prompts, device=model.device)
    whole = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        max_new_tokens=tokens,
        min_new_tokens=tokens,
    )
    answers: Prompts = whole[:, ids.shape[1] :].tolist()
    return answers


def _rate(generate: Callable[[], Prompts]) -> float:
    """Both return lists, so the GPU has finished when the clock stops."""
    began = time.perf_counter()
    return sum(map(len, generate())) / (time.perf_counter() - began)


@click.command(context_settings={"show_default": True})
@click.argument("name", default="HuggingFaceTB/SmolLM2-360M-Instruct")
@click.option("--device", default="cuda", help="triton-cpu only tries the benchmark out.")
@click.option("--sequences", "batches", type=click.IntRange(1), multiple=True, default=(1, 8, 64))
@click.option("--prompt-tokens", type=click.IntRange(1), default=256)
@click.option("--output-tokens", type=click.IntRange(1), default=128)
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--at-least", default=0.0, help="Fail if a ratio to transformers is lower.")
def main(
    name: str,
    device: str,
    batches: tuple[int, ...],
    prompt_tokens: int,
    output_tokens: int,
    rounds: int,
    at_least: float,
) -> None:
    """Print a Markdown table of medians, prefill included, from rounds in which the two take turns."""
    transformers.logging.set_verbosity_error()
    try:
        llm = LLM(
            name, device=device, gpu_memory_utilization=0.5, enable_prefix_caching=False, spec_method="none"
        )
    except LivepathError as error:
        raise click.ClickException(str(error)) from error
    peer: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    peer.to("cuda" if device == "cuda" else "cpu")
    place = torch.cuda.get_device_name() if device == "cuda" else device
    click.echo(f"| Sequences ({name}, {place}) | Livepath | transformers | Ratio | First tokens alike |")
    click.echo("|---|---|---|---|---|")
    ratios, generator = [], torch.Generator().manual_seed(0)
    for count in batches:
        vocabulary = peer.get_input_embeddings().num_embeddings
        prompts = torch.randint(vocabulary, (count, prompt_tokens), generator=generator).tolist()
        both = partial(_ours, llm, prompts, output_tokens), partial(_theirs, peer, prompts, output_tokens)
        answers = [each() for each in both]  # this compiles the kernels and captures the graphs
        alike = sum(one[0] == other[0] for one, other in zip(*answers, strict=True))
        ours, theirs = interleaved([partial(_rate, each) for each in both], rounds)
        ratios.append(median(map(truediv, ours, theirs)))
        click.echo(f"| {count} | {median(ours):.0f} | {median(theirs):.0f} | {ratios[-1]:.2f}x | {alike} |")
    if min(ratios) < at_least:
        raise click.ClickException(f"A ratio of {min(ratios):.2f} is less than --at-least {at_least:g}.")


if __name__ == "__main__":
    main()
