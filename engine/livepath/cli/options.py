"""The flag for each engine setting."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from livepath.config import (
    DEVICES,
    DTYPES,
    INSTRUCTION_SETS,
    KV_CACHE_DTYPES,
    QUANTIZATIONS,
    REASONING_PARSERS,
    TOOL_CALL_PARSERS,
    EngineSettings,
    SpeechSettings,
)
from livepath.config.checks import parse_count
from livepath.config.ignored import IGNORED, ignore
from livepath.errors import SettingsError

Handler = TypeVar("Handler", bound=Callable[..., Any])
_SHORT_FLAGS = {
    "pipeline_parallel_size": ["-pp"],
    "decode_context_parallel_size": ["-dcp"],
    "enable_expert_parallel": ["-ep"],
    "compilation_config": ["-cc"],
    "optimization_level": ["-O"],
}


class Count(click.ParamType[int]):
    name = "count"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if (count := parse_count(str(value))) is not None:
            return count
        self.fail(f"{value!r} is not a whole number such as 4096, 4k, 4K or 2GiB", param, ctx)


class JsonObject(click.ParamType[object]):
    name = "json"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except (ValueError, RecursionError) as error:
            self.fail(f"{value!r:.80} is not valid JSON: {error}", param, ctx)


def _setting(flag: str, kind: Any, meaning: str, *aliases: str) -> Callable[[Handler], Handler]:
    """An option whose default is that of the setting with its name."""
    default = getattr(EngineSettings, flag.removeprefix("--").replace("-", "_"))
    spelling = f"{flag}/--no-{flag.removeprefix('--')}" if kind is bool else flag
    return click.option(spelling, *aliases, type=kind, default=default, help=meaning)


class _Unread(JsonObject):
    """Any text, which may also be given key by key as an object is."""

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> object:
        return value


def _ignored(name: str) -> Callable[[Handler], Handler]:
    def warn(ctx: click.Context, param: click.Parameter, value: object) -> None:
        try:
            if value not in (None, ()):
                ignore(name, value)
        except SettingsError as error:
            raise click.UsageError(str(error)) from error

    flag = name.replace("_", "-")
    spellings = [
        f"--{flag}/--no-{flag}" if IGNORED[name].is_switch else f"--{flag}",
        *_SHORT_FLAGS.get(name, ()),
    ]
    kind = None if IGNORED[name].is_switch else _Unread()
    return click.option(
        *spellings,
        type=kind,
        multiple=IGNORED[name].is_list,
        default=None,
        hidden=True,
        expose_value=False,
        callback=warn,
    )


def _choice(names: Iterable[str]) -> click.Choice[str]:
    return click.Choice(list(names), case_sensitive=False)


revision_option = click.option("--revision", help="Branch, tag or commit of a Hub model.")
speech_device_option = click.option(
    "--speech-device",
    default=SpeechSettings.speech_device,
    help="Where music is made: host, cuda, cuda:N, or torch-cpu, which is a device's code on the CPU.",
)
_COMPUTING = (
    _setting(
        "--dtype", _choice(DTYPES), "auto and bfloat16 use the native kernels; the others run on torch."
    ),
    _setting("--quantization", _choice(QUANTIZATIONS), "Round the weights to this type as they load.", "-q"),
    _setting("--threads", int, "Compute threads.  [default: the usable physical cores]"),
    _setting(
        "--instruction-set",
        _choice(INSTRUCTION_SETS),
        "Which native kernels to run; auto is the fastest that the processor has.",
    ),
)
_OPTIONS = (
    revision_option,
    _setting("--tokenizer", str, "A Hub name or folder whose tokenizer replaces the model's."),
    _setting("--hf-overrides", JsonObject(), "Values that replace those of config.json."),
    _setting("--rope-scaling", JsonObject(), "Its rope_scaling."),
    _setting("--rope-theta", float, "Its rope_theta."),
    _setting(
        "--generation-config", str, "Sampling defaults: auto is the model's, vllm is none, or a folder."
    ),
    _setting("--override-generation-config", JsonObject(), "Sampling defaults that replace those."),
    _setting("--chat-template", str, "A Jinja file, or its text, to use instead of the model's template."),
    _setting(
        "--default-chat-template-kwargs", JsonObject(), "Template variables that a request may replace."
    ),
    _setting("--enable-auto-tool-choice", bool, "Let the model decide whether to call a tool."),
    _setting("--tool-call-parser", _choice(TOOL_CALL_PARSERS), "auto follows the chat template."),
    _setting("--reasoning-parser", _choice(REASONING_PARSERS), "auto follows the chat template."),
    *_COMPUTING,
    _setting(
        "--kv-cache-dtype",
        _choice(KV_CACHE_DTYPES),
        "auto is --dtype; q8_0 holds nearly twice as many tokens.",
    ),
    _setting(
        "--device", _choice(DEVICES), "auto is a CUDA card if there is one; triton-cpu interprets its code."
    ),
    _setting(
        "--max-model-len", Count(), "Prompt plus output, in tokens.  [default: the model's, shrunk to fit]"
    ),
    _setting("--max-num-seqs", int, "Sequences in a batch."),
    _setting(
        "--max-num-batched-tokens", Count(), "Tokens in a step; a longer prompt is prefilled in chunks."
    ),
    _setting("--kv-cache-memory-bytes", Count(), "KV cache size.  [default: a quarter of available memory]"),
    _setting(
        "--state-cache-memory-bytes",
        Count(),
        "Room for recurrent states.  [default: an eighth of available memory]",
    ),
    _setting(
        "--gpu-memory-utilization",
        float,
        "Share of all memory for the model and its KV cache, on a CPU too.  [default: 0.9 of a card]",
    ),
    _setting("--memory-share", float, "Part of the available memory that default sizes are reckoned from."),
    _setting(
        "--expert-cache",
        Count(),
        "Keep routed experts on disk, and this much of them in memory; 0 never does.  "
        "[default: when the weights do not fit]",
    ),
    _setting("--expert-prefetch", bool, "Guess the next layer's experts, and read them early."),
    _setting("--expert-direct-io", bool, "Read experts past the system's page cache."),
    _setting("--expert-log-steps", int, "Steps between lines of the expert cache's counters; 0 is none."),
    _setting("--enable-prefix-caching", bool, "Reuse the cache of prompts that start alike."),
    _setting("--enforce-eager", bool, "Never capture or replay."),
    _setting("--async-scheduling", bool, "Prepare the next step while one runs.  [default: on a GPU]"),
    _setting("--seed", int, "Seeds the requests that bring no seed."),
    click.option(
        "--speculative-config",
        "-sc",
        type=JsonObject(),
        help='Draft tokens ahead, as in {"method": "ngram"}.',
    ),
    click.option("--spec-method", help="Its method: ngram, draft_model, mtp or dspark."),
    click.option("--spec-model", help="Its model."),
    click.option("--spec-tokens", type=int, help="Its num_speculative_tokens."),
    _setting("--max-logprobs", int, "Most alternatives that a request may ask for; -1 is no limit."),
    _setting("--max-choices", int, "Largest n."),
    _setting("--max-stop-strings", int, "Most stop strings in a request."),
    _setting("--max-stop-length", Count(), "Longest stop string, in characters."),
    _setting("--max-stop-token-ids", int, "Most stop tokens in a request."),
    _setting("--max-grammar-bytes", Count(), "Largest schema, regex or grammar."),
    _setting("--max-grammar-seconds", float, "Longest time to compile one."),
    _setting("--max-template-seconds", float, "Most processor time to render a conversation."),
    _setting("--max-audio-bytes", Count(), "Largest audio file."),
    _setting("--max-audio-seconds", float, "Most audio in a request."),
    _setting("--trust-remote-code", bool, "No effect: a repository's code is never run."),
    _setting("--block-size", int, "No effect: the kernels fix it."),
    _setting("--cpu-offload-gb", float, "No effect on a CPU."),
    _setting("--swap-space", float, "No effect: preempted sequences are computed again."),
    _setting("--enable-chunked-prefill", bool, "Always on."),
    _setting("--tensor-parallel-size", int, "Ranks that share the model, on all the nodes together.", "-tp"),
    _setting("--nnodes", int, "Hosts that those ranks run on."),
    _setting("--node-rank", int, "Which of them this is. Node 0 serves, and the rest take --headless."),
    _setting("--master-addr", str, "Node 0's address, as the other nodes reach it."),
    _setting("--master-port", int, "Where node 0 waits for them."),
    _setting(
        "--distributed-secret",
        str,
        "What every node must know to join; 16 characters or more.  [default: $LIVEPATH_DISTRIBUTED_SECRET]",
    ),
    _setting("--distributed-executor-backend", str, "Only mp: each rank is a process."),
    _setting("--distributed-timeout-seconds", int, "A rank that is silent for this long is lost."),
    _setting("--distributed-join-seconds", int, "How long nodes wait for each other to start."),
)


def engine_options(handler: Handler) -> Handler:
    for option in reversed([*_OPTIONS, *map(_ignored, IGNORED)]):
        handler = option(handler)
    return handler


def speech_options(handler: Handler) -> Handler:
    for option in reversed(_COMPUTING):
        handler = option(handler)
    return handler
