"""Prefill and decode, beside the peers."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from operator import truediv
from statistics import median

from benchmarks.engine.bench import GRANITE, LARGER_SMOL, SMOL, Bench, interleaved
from benchmarks.engine.limits import Limits
from benchmarks.engine.random_models import DEEPSEEK, DENSE, GEMMA4, GPT_OSS, QWEN35

_OUTPUT_TOKENS = 32
_WORK: dict[str, tuple[str, int] | tuple[str, int, int, int]] = {
    "prefill 512": ("prefill", 512),
    **{f"decode x{count}": ("decode", count, 16, _OUTPUT_TOKENS) for count in (1, 8, 32)},
    "decode x1 at 2,048": ("decode", 1, 2048, _OUTPUT_TOKENS),
    "prefill 8,000": ("prefill", 8000),
}
# For each file, its work and the peers to run it on.
PLANS: dict[str, tuple[str, str, Mapping[str, tuple[str, ...]]]] = {
    "bf16": (SMOL, "BF16", dict.fromkeys(list(_WORK)[:4], ("llama.cpp", "transformers"))),
    "q8_0": (SMOL, "Q8_0", dict.fromkeys(list(_WORK)[:4], ("llama.cpp", "OpenVINO"))),
    "q4_0": (SMOL, "Q4_0", dict.fromkeys([*list(_WORK)[:3], "decode x1 at 2,048"], ("llama.cpp",))),
    "long": (SMOL, "Q8_0", {"prefill 512": (), "prefill 8,000": ("llama.cpp",)}),
    "1.7b-bf16": (LARGER_SMOL, "BF16", dict.fromkeys(list(_WORK)[:2], ("llama.cpp", "transformers"))),
    "1.7b-q8_0": (LARGER_SMOL, "Q8_0", dict.fromkeys(list(_WORK)[:4], ("llama.cpp", "OpenVINO"))),
    **{
        kind.lower(): (DENSE, kind, dict.fromkeys(list(_WORK)[:2], ("llama.cpp",)))
        for kind in ("MXFP4", "IQ3_S", "IQ2_S")
    },
    "moe": (GRANITE, "Q4_K_M", dict.fromkeys(list(_WORK)[:3], ("llama.cpp",))),
    "qwen3.5": (QWEN35, "Q4_K_M", dict.fromkeys(list(_WORK)[:3], ("llama.cpp",))),
    "deepseek": (DEEPSEEK, "Q4_K_M", dict.fromkeys(list(_WORK)[:3], ("llama.cpp",))),
    "gemma4": (GEMMA4, "Q4_K_M", dict.fromkeys(list(_WORK)[:2], ("llama.cpp",))),
    "gpt-oss": (GPT_OSS, "MXFP4", dict.fromkeys(list(_WORK)[:2], ("llama.cpp",))),
}
_TITLES = {
    LARGER_SMOL: "1.7B ",
    DENSE: "Dense ",
    GRANITE: "Granite ",
    QWEN35: "Qwen3.5-MoE ",
    DEEPSEEK: "DeepSeek-V2 ",
    GEMMA4: "Gemma 4 ",
    GPT_OSS: "gpt-oss ",
}
PEERS = ("llama.cpp", "OpenVINO", "transformers")
HEADING = (
    f"| Tokens per second | Livepath | Of the limit | {' | '.join(PEERS)} |\n{'|---' * (3 + len(PEERS))}|"
)


@dataclass(frozen=True)
class Row:
    label: str
    speed: float
    share_of_limit: float
    peers: dict[str, tuple[float, float]]  # each one's speed, and ours divided by it

    def __str__(self) -> str:
        cells = ["{:.1f} ({:.2f}x)".format(*self.peers[peer]) if peer in self.peers else "" for peer in PEERS]
        return f"| {self.label} | {self.speed:.1f} | {self.share_of_limit:.0%} | {' | '.join(cells)} |"


def speed_rows(bench: Bench, plan: str, limits: Limits, rounds: int) -> Iterator[Row]:
    model, kind, work = PLANS[plan]
    with ExitStack() as stack:
        names = dict.fromkeys(name for peers in work.values() for name in ("Livepath", *peers))
        engines = {name: stack.enter_context(bench.engine(name, model, kind)) for name in names}
        for ask in engines.values():
            ask("prefill", 64)  # the first run pays for page faults
        for label, peers in work.items():
            call = _WORK[label]
            ours, *theirs = interleaved(
                [partial(engines[name], *call) for name in ("Livepath", *peers)], rounds
            )
            limit = limits.tokens_per_second(bench.file(model, kind), call[1], call[0] == "prefill")
            yield Row(
                f"{_TITLES.get(model, '')}{kind} {label}",
                median(ours),
                median(ours) / limit,
                {
                    peer: (median(own), median(map(truediv, ours, own)))
                    for peer, own in zip(peers, theirs, strict=True)
                },
            )
