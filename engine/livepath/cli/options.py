"""The flag for each engine setting."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import click

from livepath.config import DEVICES, DTYPES, INSTRUCTION_SETS, KV_CACHE_DTYPES, QUANTIZATIONS, EngineSettings

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Count(click.ParamType[int]):
    """A whole number as vLLM spells it: `8k` is 8,000 and `8K` is 8,192. `auto` is -1."""

    name = "count"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if value == "auto":
            return -1
        spelling = re.fullmatch(
            r"(-?\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?b)?)?", str(value).strip(), re.IGNORECASE
        )
        if spelling:
            digits, prefix, unit = spelling.groups("")
            base = 1024 if (unit.lower() == "ib" if unit else prefix.isupper()) else 1000
            count = Decimal(digits) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
            if prefix or count == int(count):
                return int(count)
        self.fail(f"{value!r} is not a whole number such as 4096, 4k, 4K or 2GiB", param, ctx)


revision_option = click.option("--revision", help="Branch, tag or commit of a Hub model.")
_OPTIONS = (
    revision_option,
    click.option(
        "--chat-template", help="A Jinja file, or its text, to use instead of the model's template."
    ),
    click.option(
        "--dtype",
        type=click.Choice(list(DTYPES), case_sensitive=False),
        default=EngineSettings.dtype,
        help="auto is bfloat16 on the native kernels; the others run on torch.",
    ),
    click.option(
        "-q",
        "--quantization",
        type=click.Choice(QUANTIZATIONS, case_sensitive=False),
        help="Round the weights to this type as they load.",
    ),
    click.option(
        "--kv-cache-dtype",
        type=click.Choice(KV_CACHE_DTYPES, case_sensitive=False),
        default=EngineSettings.kv_cache_dtype,
        help="auto is --dtype; q8_0 holds nearly twice as many tokens.",
    ),
    click.option(
        "--device",
        type=click.Choice(DEVICES, case_sensitive=False),
        default=EngineSettings.device,
        help="auto is the CPU.",
    ),
    click.option("--threads", type=int, help="Compute threads.  [default: the usable physical cores]"),
    click.option(
        "--instruction-set",
        type=click.Choice(INSTRUCTION_SETS, case_sensitive=False),
        default=EngineSettings.instruction_set,
        help="Which native kernels to run; auto is the fastest that the processor has.",
    ),
    click.option(
        "--max-model-len",
        type=Count(),
        help="Prompt plus output, in tokens.  [default: the model's, shrunk to fit]",
    ),
    click.option(
        "--max-num-seqs", type=int, default=EngineSettings.max_num_seqs, help="Sequences in a batch."
    ),
    click.option(
        "--max-num-batched-tokens",
        type=Count(),
        default=EngineSettings.max_num_batched_tokens,
        help="Tokens in a step; a longer prompt is prefilled in chunks.",
    ),
    click.option(
        "--kv-cache-memory-bytes",
        type=Count(),
        help="KV cache size.  [default: a quarter of available memory]",
    ),
    click.option(
        "--enable-prefix-caching/--no-enable-prefix-caching",
        default=EngineSettings.enable_prefix_caching,
        help="Reuse the cache of prompts that start alike.",
    ),
    click.option(
        "--enforce-eager/--no-enforce-eager",
        default=EngineSettings.enforce_eager,
        help="Never capture or replay.",
    ),
    click.option(
        "--max-logprobs",
        type=int,
        default=EngineSettings.max_logprobs,
        help="Most alternatives that a request may ask for; -1 is no limit.",
    ),
    click.option(
        "--seed", type=int, default=EngineSettings.seed, help="Seeds the requests that bring no seed."
    ),
)


def engine_options(handler: Handler) -> Handler:
    for option in reversed(_OPTIONS):
        handler = option(handler)
    return handler
