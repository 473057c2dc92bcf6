"""`python -m benchmarks.engine.parallel MODEL`: two one-thread ranks against a single rank."""

import sys
from statistics import median

from livepath.config import EngineSettings
from livepath.runtime.loading import load_engine
from livepath.runtime.speed import SpeedTest

_ARMS = [(1, 1), (1, 2), (2, 1)]
_ROUNDS = 3


def _round(test: SpeedTest) -> tuple[float, float, float]:
    return test.prefill(1, 256), test.decode(1, 8, 24), test.decode(16, 4, 8)


def main(model: str) -> None:
    tests = [
        SpeedTest(
            load_engine(
                model,
                EngineSettings(tensor_parallel_size=ranks, threads=threads, device="cpu", spec_method="none"),
            )
        )
        for ranks, threads in _ARMS
    ]
    for test in tests:  # pays for page faults and captures
        test.decode(1, 8, 3)
    rounds = [[_round(test) for test in tests] for _ in range(_ROUNDS)]
    speeds = [[median(each) for each in zip(*arm, strict=True)] for arm in zip(*rounds, strict=True)]
    print("| Ranks | Threads each | Prefill | Decode, 1 sequence | Decode, 16 |\n|---|---|---|---|---|")
    for (ranks, threads), own in zip(_ARMS, speeds, strict=True):
        cells = (f"{speed:.1f} ({speed / base:.2f}x)" for speed, base in zip(own, speeds[0], strict=True))
        print(f"| {ranks} | {threads} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1])
