"""Three LoRA adapters in one batch, beside the same batch on the model alone."""

import json
import random
import time
from collections.abc import Iterator
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file

from benchmarks.engine.bench import SMOL, Bench, interleaved
from livepath import LLM, SamplingParams
from livepath.models import open_checkpoint

_RANK = 16
_NAMES = ("first", "second", "third")
# Each is a number of sequences, and the tokens of each one's prompt and answer.
_WORK = {"prefill": (3, 170, 1), "decode x3": (3, 1, 48), "decode x24": (24, 1, 24)}
HEADING = f"| Three adapters, of the model's own speed | {' | '.join(_WORK)} |\n{'|---' * (1 + len(_WORK))}|"


def adapter_rows(bench: Bench, rounds: int) -> Iterator[str]:
    """The adapters are random, and change every projection."""
    with TemporaryDirectory() as folder:
        adapters = {name: _write_adapter(Path(folder, name)) for name in _NAMES}
        for kind in (None, "q8_0", "q4_0"):
            load = partial(
                LLM, SMOL, quantization=kind, threads=bench.threads, spec_method="none", device="cpu"
            )
            sides = [
                partial(_seconds, load(), (None,)),
                partial(_seconds, load(lora_modules=adapters), _NAMES),
            ]
            shares = []
            for work in _WORK.values():
                plain, adapted = interleaved([partial(side, *work) for side in sides], rounds + 1)
                shares.append(f"{median(map(truediv, plain[1:], adapted[1:])):.0%}")
            yield f"| {(kind or 'bf16').upper()} | {' | '.join(shares)} |"


def _seconds(llm: LLM, adapters: tuple[str | None, ...], count: int, prompt: int, answer: int) -> float:
    prompts = [random.choices(range(100, 49_000), k=prompt) for _ in range(count)]
    params = SamplingParams(max_tokens=answer, ignore_eos=True, temperature=0)
    start = time.perf_counter()
    llm.generate(prompts, params, use_tqdm=False, lora_request=adapters * (count // len(adapters)))
    return time.perf_counter() - start


def _write_adapter(folder: Path) -> Path:
    tensors = {}
    for name, stored in open_checkpoint(SMOL, None).stored_tensors().items():
        if name.endswith("_proj.weight"):
            module, (outputs, inputs) = f"base_model.model.{name.removesuffix('.weight')}", stored.shape
            tensors[f"{module}.lora_A.weight"] = torch.randn(_RANK, inputs) / 100
            tensors[f"{module}.lora_B.weight"] = torch.randn(outputs, _RANK) / 100
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": _RANK}))
    return folder
