"""`livepath bench MODEL`."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from livepath.cli.command import Command
from livepath.cli.options import engine_options, settings_from_flags
from livepath.config import EngineSettings
from livepath.errors import SettingsError

_BATCHES = (1, 8, 32)
_DECODE_PROMPT_TOKENS = 16
_NOTHING_TO_COMPARE = (
    "There is nothing to compare. Give a --quantization that changes the model, or a --reference."
)


@click.command(cls=Command)
@click.argument("model")
@click.option(
    "--prompt-tokens",
    type=click.IntRange(1),
    default=512,
    help="Tokens to prefill, shared among the sequences.",
)
@click.option(
    "--output-tokens", type=click.IntRange(1), default=64, help="Tokens to decode for each sequence."
)
@click.option(
    "--runs", type=click.IntRange(1), default=3, help="Number of runs. Each figure is their median."
)
@click.option("--quality", is_flag=True, help="Print the KL divergence from the unquantised model instead.")
@click.option(
    "--reference",
    metavar="MODEL",
    help="Model to compare with, for --quality.  [default: MODEL, unquantised]",
)
@click.option(
    "--text",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Text file to compare the models on.  [default: text that the reference writes]",
)
@engine_options
def bench(
    model: str,
    prompt_tokens: int,
    output_tokens: int,
    runs: int,
    quality: bool,
    reference: str | None,
    text: Path | None,
    **options: Any,
) -> None:
    """Print MODEL's prefill and decode speed at 1, 8 and 32 sequences."""
    options["prompt_cache_dir"] = None  # every run has the same prompts, which it would find
    settings = settings_from_flags(EngineSettings, options)
    if quality:
        _print_quality(model, settings, reference, text)
    elif reference or text:
        raise click.UsageError("--reference and --text go with --quality.")
    else:
        _print_speed(model, settings, prompt_tokens, output_tokens, runs)


def _print_quality(model: str, settings: EngineSettings, reference: str | None, text: Path | None) -> None:
    from livepath.checkpoint import read_text
    from livepath.ops import chosen_device
    from livepath.runtime.gpu_check import with_checked_device
    from livepath.runtime.loading import load_engine
    from livepath.runtime.quality import divergence, passages_of

    settings = with_checked_device(settings)
    settings = replace(settings, device=chosen_device(settings))  # the reference runs there too
    if settings.device == "cuda" and settings.kv_cache_memory_bytes is None:
        settings = replace(settings, kv_cache_memory_bytes=1 << 30)  # or the first would fill the GPU
    unquantized = replace(settings, quantization=None, kv_cache_dtype="auto")
    if not reference and settings == unquantized:
        raise SettingsError(_NOTHING_TO_COMPARE)
    if settings.nnodes > 1:
        raise SettingsError("--quality loads two models, so it cannot go with --nnodes.")
    engine = load_engine(model, settings)
    engine.processor.check_generates()
    original = (
        load_engine(reference, replace(unquantized, revision=None))
        if reference
        else load_engine(model, unquantized)
    )
    if original.processor.vocab_size != engine.processor.vocab_size:
        raise SettingsError("The reference has another vocabulary, so it is not the same model.")
    click.echo(f"{model}: {engine.description}\nReference {reference or model}: {original.description}\n")
    passages = passages_of(original, read_text(text) if text else None)
    found = divergence((original.prompt_logits(each), engine.prompt_logits(each)) for each in passages)
    if not reference and found.mean_kl == 0:  # such as a file that is quantised already
        raise SettingsError(_NOTHING_TO_COMPARE)
    click.echo(f"Tokens compared:      {found.tokens}")
    click.echo(f"Mean KL divergence:   {found.mean_kl:.6f}")
    click.echo(f"Same likeliest token: {found.same_top:.1%}")


def _print_speed(
    model: str, settings: EngineSettings, prompt_tokens: int, output_tokens: int, runs: int
) -> None:
    from livepath.runtime.loading import load_engine
    from livepath.runtime.speed import SpeedTest

    # Random prompts get repetitive answers, which would flatter drafts.
    engine = load_engine(model, settings, drafts_by_default=False)
    engine.processor.check_generates()
    context = engine.processor.max_model_len
    if context < _DECODE_PROMPT_TOKENS + 2:
        raise SettingsError(f"A context of {context} tokens is too short to time; raise --max-model-len.")
    prompt_tokens = min(prompt_tokens, context - 1)
    output_tokens = min(output_tokens, context - _DECODE_PROMPT_TOKENS - 1)
    click.echo(f"{model}: {engine.description}")
    click.echo(
        f"Prefill: {prompt_tokens} tokens shared among the sequences. "
        f"Decode: {_DECODE_PROMPT_TOKENS} in and {output_tokens} out for each. Median of {runs}.\n"
    )
    test = SpeedTest(engine)
    test.prefill(1, prompt_tokens)  # the first run pays for page faults
    click.echo(f"{'sequences':>9}  {'prefill tok/s':>13}  {'decode tok/s':>12}")
    for batch in _BATCHES:
        prefill = statistics.median(test.prefill(batch, max(1, prompt_tokens // batch)) for _ in range(runs))
        decode = statistics.median(
            test.decode(batch, _DECODE_PROMPT_TOKENS, output_tokens) for _ in range(runs)
        )
        click.echo(f"{batch:>9}  {prefill:>13.1f}  {decode:>12.1f}")
