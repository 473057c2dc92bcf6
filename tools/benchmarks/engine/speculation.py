"""Speculation against plain decoding, on a real model, with the same output required of both."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from operator import truediv
from statistics import median

from benchmarks.engine.bench import SMOL, Bench, interleaved
from livepath import LLM, SamplingParams
from livepath.config import EngineSettings
from livepath.inputs.chat_template import Conversation
from livepath.runtime.engine import Engine
from livepath.runtime.loading import load_engine
from livepath.runtime.sequence import Sequence

HEADING = (
    "| Speculation | Work | Plain tokens per second | Speed-up | Drafts accepted |\n|---|---|---|---|---|"
)
_CODE = '''def summarize(orders):
    """Return the count, the total and the largest of the paid orders."""
    count = 0
    total = 0.0
    largest = None
    for order in orders:
        if order["status"] != "paid":
            continue
        count += 1
        total += order["amount"]
        if largest is None or order["amount"] > largest["amount"]:
            largest = order
    return {"count": count, "total": total, "largest": largest}
'''
_NOTICE = (
    "The library on Mill Street will close on Monday for repairs to its roof and heating. Books that are due "
    "during the closure may be returned to the box beside the main door, and no fines will be charged. The "
    "reading group will meet in the town hall until the work is finished. Staff will still answer the "
    "telephone between nine and five, and members can renew their loans on the website as usual."
)
_WORK = {
    "Copy and edit": [
        f"Copy this code exactly, but change the name summarize to report.\n\n```python\n{_CODE}```",
        f"Copy this notice exactly, but change Monday to Friday.\n\n{_NOTICE}",
    ],
    "Free prose": [
        "Write a short story about a lighthouse keeper.",
        "Why do leaves change colour in autumn?",
    ],
}
_METHODS = {
    "n-grams, the default": None,
    "135M Q8_0 draft": {
        "method": "draft_model",
        "model": SMOL.replace("360M", "135M"),
        "quantization": "q8_0",
    },
}
_TOKENS = 128
_PARAMS = SamplingParams(temperature=0, max_tokens=_TOKENS)


def speculation_rows(bench: Bench, rounds: int) -> Iterator[str]:
    plain = LLM(SMOL, threads=bench.threads, device="cpu", spec_method="none")
    for method, config in _METHODS.items():
        drafting = LLM(SMOL, threads=bench.threads, device="cpu", speculative_config=config)
        for work, prompts in _WORK.items():
            answers: dict[str, list[int]] = {}
            for llm in (plain, drafting):  # fills the prefix cache, so that decoding alone is timed
                llm.chat(
                    [[{"role": "user", "content": each}] for each in prompts],
                    SamplingParams(max_tokens=4),
                    False,
                )
            before = _counts(drafting)
            base, sped = interleaved(
                [partial(_speed, llm, prompts, answers) for llm in (plain, drafting)], rounds
            )
            accepted, drafted = (now - then for now, then in zip(_counts(drafting), before, strict=True))
            ratio = median(map(truediv, sped, base))
            yield f"| {method} | {work} | {median(base):.1f} | {ratio:.2f}x | {accepted / drafted:.0%} |"


def default_cost_rows(bench: Bench, rounds: int) -> Iterator[str]:
    """The default's worst case: sampled prose, from a file whose steps are so short that rows cost most."""
    file = str(bench.file(SMOL, "Q4_0"))
    engines = [
        load_engine(file, EngineSettings(threads=bench.threads, device="cpu", spec_method=method))
        for method in ("none", None)
    ]
    for batch in (1, 2, 4, 8, 32):
        runs = [_seconds_in_turns(engines, batch, seed) for seed in range(rounds * max(1, 4 // batch))]
        plain, drafting = map(sum, zip(*runs, strict=True))
        speed = len(runs) * batch * _TOKENS / plain
        work = f"Sampled prose, Q4_0 x{batch}"
        yield f"| n-grams, the default | {work} | {speed:.1f} | {plain / drafting:.3f}x | |"


def _seconds_in_turns(engines: list[Engine], batch: int, seed: int) -> list[float]:
    """The engines take turns of a few tokens, since the machine drifts by more than they differ."""
    prompts = _WORK["Free prose"]
    batches = []
    for processor in (engine.processor for engine in engines):
        requests = (
            processor.request(
                processor.chat_prompt(Conversation([{"role": "user", "content": prompts[each % 2]}])),
                SamplingParams(temperature=1, seed=each, max_tokens=_TOKENS, ignore_eos=True),
            )
            for each in range(seed * batch, (seed + 1) * batch)
        )
        batches.append([Sequence.for_request(request)[0] for request in requests])
    runs = [engine.run(sequences) for engine, sequences in zip(engines, batches, strict=True)]
    seconds = [0.0] * len(engines)
    while min(made := [sum(each.generated for each in own) for own in batches]) < batch * _TOKENS:
        behind = made.index(min(made))
        time.sleep(0.003)  # until the other engine's threads stop spinning
        start = time.perf_counter()
        list(islice(runs[behind], 8 * batch))
        seconds[behind] += time.perf_counter() - start
    if len({tuple(token for each in own for token in each.token_ids) for own in batches}) > 1:
        raise RuntimeError("Speculation changed a sampled answer.")
    return seconds


def _speed(llm: LLM, prompts: list[str], answers: dict[str, list[int]]) -> float:
    start, tokens = time.perf_counter(), 0
    for prompt in prompts:
        (result,) = llm.chat([{"role": "user", "content": prompt}], _PARAMS, use_tqdm=False)
        output = result.outputs[0].token_ids
        if answers.setdefault(prompt, output) != output:
            raise RuntimeError(f"Speculation changed the answer to {prompt!r:.60}")
        tokens += len(output)
    return tokens / (time.perf_counter() - start)


def _counts(llm: LLM) -> list[float]:
    values = {metric.name: metric.value for metric in llm.get_metrics()}
    return [values[f"vllm:spec_decode_num_{name}_tokens_total"] for name in ("accepted", "draft")]
