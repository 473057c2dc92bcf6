"""Ways to see what the engine did, all through its public API."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from livepath import LLM, SamplingParams
from tests.engine.checkpoints import random_prompt

SCRIPTS = Path(sys.executable).parent


def every_logprob(tokens, **params):
    return SamplingParams(
        **{"temperature": 0, "max_tokens": tokens, "logprobs": -1, "ignore_eos": True} | params
    )


def open_llm(model, **settings):
    return LLM(model, max_logprobs=-1, **settings)


def table(positions):
    """Log-probabilities as `[position, token]`."""
    values = np.array([[position[token].logprob for token in sorted(position)] for position in positions])
    assert np.isfinite(values).all()
    return values


def logprobs(result):
    return table(result.outputs[0].logprobs)


def _total(samples, name, labels):
    values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    assert values, f"no metric {name}"
    return sum(values)


def metric(llm, name, **labels):
    return _total(llm.get_metrics(), name, labels)


def served_metric(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    return _total([sample for family in families for sample in family.samples], name, labels)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def run(command, *arguments, **options):
    return subprocess.run(
        [SCRIPTS / command, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


@contextmanager
def starting(command, *arguments, **options):
    """Yields a real server process and a reader of its log, and checks that it logged no traceback."""
    with NamedTemporaryFile() as log:
        process = subprocess.Popen([SCRIPTS / command, *map(str, arguments)], stderr=log, **options)
        try:
            yield process, Path(log.name).read_text
        finally:
            process.terminate()
            process.wait(60)
        assert "Traceback" not in Path(log.name).read_text(), Path(log.name).read_text()


def announced_url(process, read_log):
    def announced():
        text = read_log()
        assert process.poll() is None, text
        return re.search(r" at (http://\S+)\n", text)

    return eventually(announced, seconds=600)[1]


@contextmanager
def serving(command, *arguments):
    with starting(command, *arguments, "--port", "0") as started:
        yield announced_url(*started)


def scored(model, tokens=40, **settings):
    """Log-probabilities of every token, after each of a fixed prompt's."""
    llm = model if isinstance(model, LLM) else open_llm(model, **settings)
    (result,) = llm.generate([random_prompt(tokens)], every_logprob(1, prompt_logprobs=-1))
    return table(result.prompt_logprobs[1:])


def divergences(expected, actual):
    return (np.exp(expected) * (expected - actual)).sum(1)


def mean_kl(expected, actual):
    return divergences(expected, actual).mean()


def median_kl(expected, actual):
    """For random experts, where any rounding sends a few tokens to another one altogether."""
    return np.median(divergences(expected, actual))


def weight_bytes(llm):
    return {m.labels["format"]: m.value for m in llm.get_metrics() if m.name == "livepath:weight_bytes"}


def block_bytes(model, setting="kv_cache_memory_bytes", **settings):
    """What one block or one recurrent state takes, as the refusal of a smaller cache says."""
    with pytest.raises(ValueError, match=r"at least \d+") as refusal:
        open_llm(model, **{setting: 1}, **settings)
    return int(str(refusal.value).split()[-1].rstrip("."))
