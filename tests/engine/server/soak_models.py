"""Many clients use three models on a server with memory for two. `python -m` runs a long soak."""

import random
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import click
import httpx
import psutil
import yaml

from tests.engine.checkpoints import copy_with_weights, save_llama
from tests.engine.probes import announced_url, eventually, served_metric, starting
from tests.engine.server.talking import ROUTES, left_waiting, saying

NAMES = ("a", "b", "c")
MIB = 1 << 20
WEIGHT_BYTES = 50 * MIB  # of each, which is enough to show in the process's memory
GREEDY = {"temperature": 0, "ignore_eos": True}


def save_three(folder):
    """Their output heads differ, so an answer shows which model gave it."""
    shape = {"hidden_size": 1020, "intermediate_size": 4096, "max_position_embeddings": 1 << 16}
    first = save_llama(folder / "a", **shape)
    for shift, name in enumerate(NAMES[1:], 1):

        def edit(weights, shift=shift):
            weights["lm_head.weight"] = weights["lm_head.weight"].roll(shift, 0)

        copy_with_weights(first, folder / name, edit)
    return [{"model": str(folder / name), "served-model-name": name} for name in NAMES]


@contextmanager
def serving_with_room_for_two(folder, entries, *flags):
    (folder / "serve.yaml").write_text(yaml.safe_dump({"memory-budget": "240M", "models": entries}))
    with starting("serve", "--config", folder / "serve.yaml", "--port=0", *flags) as (process, read_log):
        url = announced_url(process, read_log)
        with httpx.Client(base_url=url, timeout=120) as http:
            yield SimpleNamespace(url=url, http=http, process=psutil.Process(process.pid), read_log=read_log)


def answer(server, model, prompt="Hello"):
    response = server.http.post(ROUTES[1], json=saying(ROUTES[1], prompt, 6, model=model, **GREEDY))
    return response.raise_for_status().json()["choices"][0]["text"]


def soak(server, rounds, requests, clients):
    """Returns the count of each outcome, and the resident memory after each round."""
    expected = {name: answer(server, name) for name in NAMES}
    assert len(set(expected.values())) == len(NAMES)

    def ask(seed):
        draw = random.Random(seed)
        name, route, kind = draw.choice(NAMES), draw.choice(ROUTES), draw.random()
        if kind < 0.1:
            with left_waiting(server.url, saying(route, "Hi", 5000, model=name, **GREEDY), route):
                return "hung up"
        if kind < 0.4:
            return 200 if answer(server, name) == expected[name] else "wrong answer"
        body = saying(route, f"Question {seed}", 4, model=name, stream=kind < 0.7)
        response = server.http.post(route, json=body)
        return "failed stream" if '"error":{' in response.text else response.status_code

    outcomes, resident = Counter(), []
    with ThreadPoolExecutor(clients) as pool:
        for number in range(rounds):
            outcomes.update(pool.map(ask, range(number * requests, (number + 1) * requests)))
            eventually(lambda: not served_metric(server.url, "livepath:model_waiting"))
            for name in NAMES:  # so that the same two are loaded at each measurement
                answer(server, name)
            resident.append(server.process.memory_info().rss)
    return outcomes, resident


@click.command()
@click.option("--rounds", default=20)
@click.option("--requests", default=50, help="In each round.")
@click.option("--clients", default=8)
def main(rounds, requests, clients):
    with (
        tempfile.TemporaryDirectory() as folder,
        serving_with_room_for_two(Path(folder), save_three(Path(folder))) as server,
    ):
        outcomes, resident = soak(server, rounds, requests, clients)
        print("Outcomes:", dict(outcomes))
        print("Loads:", served_metric(server.url, "livepath:model_loads_total"))
        print("Resident MiB after each round:", [size // MIB for size in resident])
        print("Threads:", server.process.num_threads(), "Files:", server.process.num_fds())


if __name__ == "__main__":
    main()
