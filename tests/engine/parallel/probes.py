"""Ways to compare several ranks with one, and to see their processes."""

import socket

import numpy as np
import psutil

from tests.engine.families import PROMPT
from tests.engine.probes import eventually, every_logprob, logprobs, table

# On the native kernels a sum in another order can round a cached key the other way.
NATIVE_BOUND = 0.05
FLOAT32_BOUND = 2e-4
SECRET = "known to the real nodes alone"


def prompt_and_answer(llm):
    """Log-probabilities along the prompt, and along an answer that every model is made to give."""
    (scored,) = llm.generate([PROMPT], every_logprob(1, prompt_logprobs=-1))
    (answered,) = llm.generate([PROMPT[:20]], every_logprob(8, logit_bias={7: 100}))
    return np.concatenate([table(scored.prompt_logprobs[1:]), logprobs(answered)])


def workers(pid=None):
    """A process's workers, in the order of their ranks."""

    def rank(child):
        words = child.cmdline() if is_alive(child) else []
        return int(words[-3]) if "livepath.parallel.worker" in words else 0

    return sorted(filter(rank, psutil.Process(pid).children()), key=rank)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def await_end(processes):
    eventually(lambda: not any(map(is_alive, processes)), seconds=20)


def listening_addresses(processes):
    sockets = [each for process in processes for each in process.net_connections("inet")]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
