"""KL divergence from the unquantised model, for Livepath and llama.cpp on the same file and text."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks.engine.bench import GRANITE, SMOL, Ask, Bench
from livepath.config import EngineSettings
from livepath.runtime.loading import load_engine
from livepath.runtime.quality import divergence, passages_of

HEADING = "| Mean KL divergence | Livepath | llama.cpp | Ratio |\n|---|---|---|---|"


def quality_rows(bench: Bench) -> Iterator[str]:
    for model, kinds in ((SMOL, ("Q8_0", "Q4_0")), (GRANITE, ("Q4_K_M",))):
        passages = passages_of(load_engine(model, EngineSettings(max_model_len=4096, device="cpu")), None)
        # In float32 on torch, so that the reference shares no rounding with either side.
        reference = load_engine(model, EngineSettings(max_model_len=4096, device="cpu", dtype="float32"))
        expected = [reference.prompt_logits(passage) for passage in passages]
        for kind in kinds:
            found = []
            for name in ("Livepath", "llama.cpp"):
                with bench.engine(name, model, kind) as ask:
                    actual = (_logits(ask, passage) for passage in passages)
                    found.append(divergence(zip(expected, actual, strict=True)).mean_kl)
            label = f"{'Granite ' * (model == GRANITE)}{kind}"
            yield f"| {label} | {found[0]:.5f} | {found[1]:.5f} | {found[0] / found[1]:.2f} |"


def _logits(ask: Ask, passage: list[int]) -> torch.Tensor:
    with TemporaryDirectory() as folder:
        file = str(Path(folder, "logits.npy"))
        ask("save_logits", passage, file)
        return torch.from_numpy(np.load(file))
