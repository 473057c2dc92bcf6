"""The benchmark's home folder: the peers' environment, the model files, and engines to talk to."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.engine.random_models import write_random_model

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGER_SMOL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SCRIPTS = Path(sys.executable).parent
_PEERS = ("torch==2.13.0", "llama-cpp-python", "openvino-genai", "optimum-intel", "onnxruntime")
# OpenVINO's tools send no telemetry when they take this for a CI machine.
_QUIET = {"CI": "true", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}

Ask = Callable[..., Any]


@dataclass(frozen=True)
class Bench:
    home: Path
    threads: int

    def file(self, model: str, kind: str) -> Path:
        """Livepath writes the types that it can, and llama.cpp the K types from its BF16."""
        path = self.home / f"{model.partition('/')[2]}-{kind}.gguf"
        if path.exists():
            return path
        if model.startswith("random/"):
            write_random_model(model, Path(f"{path}.part"), file_type=kind)
            os.replace(f"{path}.part", path)
        elif "_K" in kind:
            with self.engine("llama.cpp", model, "BF16") as ask:
                ask("quantize", str(self.file(model, "BF16")), f"{path}.part", kind)
            os.replace(f"{path}.part", path)
        else:
            subprocess.run(
                [SCRIPTS / "livepath", "quantize", model, "-o", path, "--type", kind], check=True, stdout=2
            )
        return path

    def engine(self, name: str, model: str, kind: str) -> AbstractContextManager[Ask]:
        if name == "transformers":
            return self.worker(name, model)
        return self.worker(name, self._int8(model) if name == "OpenVINO" else self.file(model, kind))

    @contextmanager
    def worker(self, name: str, source: str | Path) -> Iterator[Ask]:
        is_peer = name in ("llama.cpp", "OpenVINO", "ONNX Runtime")
        python = self._peers() / "python" if is_peer else Path(sys.executable)
        command = [
            str(each)
            for each in (python, "-P", Path(__file__).with_name("worker.py"), name, source, self.threads)
        ]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=os.environ | _QUIET
        ) as process:

            def ask(*call: object) -> Any:
                assert process.stdin and process.stdout
                print(json.dumps(call), file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    raise RuntimeError(f"{name} stopped during {call[0]}")
                return json.loads(line)

            yield ask

    def _peers(self) -> Path:
        programs, finished = self.home / "peers/bin", self.home / "peers/installed"
        if not finished.exists():
            print("Installing the peers. llama.cpp takes about ten minutes to compile.", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
            subprocess.run([programs / "pip", "install", *_PEERS], check=True, stdout=2)
            # The exporter does not need it, and it fails to import beside a CPU build of torch.
            subprocess.run([programs / "pip", "uninstall", "--yes", "torchvision"], check=True, stdout=2)
            finished.touch()
        return programs

    def _int8(self, model: str) -> Path:
        folder = self.home / f"{model.partition('/')[2]}-openvino"
        if not folder.exists():
            export = ["export", "openvino", "--model", model, "--weight-format", "int8", f"{folder}.part"]
            subprocess.run(
                [self._peers() / "optimum-cli", *export], check=True, stdout=2, env=os.environ | _QUIET
            )
            os.replace(f"{folder}.part", folder)
        return folder


def interleaved(measures: list[Callable[[], float]], rounds: int) -> list[list[float]]:
    """Each one's results. They take turns, so that a drift in the machine's speed falls on all alike."""
    results: list[list[float]] = [[] for _ in measures]
    for _ in range(rounds):
        for own, measure in zip(results, measures, strict=True):
            time.sleep(0.3)  # the last engine's threads spin for a moment after their work
            own.append(measure())
    return results
