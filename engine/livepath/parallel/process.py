"""A worker's process, which cannot outlive the one that started it."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil

from livepath.config import EngineSettings
from livepath.errors import RankError
from livepath.parallel.channel import write

# Settings that must be equal on all ranks. A worker gets only these and `_LOCAL_SETTINGS`.
SHARED_SETTINGS = (
    "tensor_parallel_size",
    "nnodes",
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "enforce_eager",
)
_LOCAL_SETTINGS = (
    "node_rank",
    "master_addr",
    "distributed_secret",
    "distributed_timeout_seconds",
    "revision",
    "hf_token",
    "device",
    "cpu_offload_gb",  # it keeps --device auto on the CPU
    "threads",
    "instruction_set",
    "kv_cache_memory_bytes",
    "gpu_memory_utilization",
    "memory_share",
)


class WorkerProcess:
    """Starts a worker, and hands it `connection` to rank 0.

    The worker exits when the `lifeline` socket closes, and reports on it why it exited.
    """

    def __init__(
        self, model: str, settings: EngineSettings, rank: int, address: str, connection: socket.socket
    ) -> None:
        self.rank = rank
        self.lifeline, other_end = socket.socketpair()
        shared = other_end.fileno(), connection.fileno()
        try:
            with other_end, connection:
                # In a process group of its own, it does not get Ctrl-C. The system also ends that group if it
                # is orphaned while it is stopped.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "livepath.parallel.worker", *map(str, (rank, *shared))],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=shared,
                    process_group=0,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                )
        except OSError as error:
            raise RankError(f"Cannot start a process for rank {rank}: {error}") from error
        self.pid = self._process.pid
        forwarded = {name: getattr(settings, name) for name in (*SHARED_SETTINGS, *_LOCAL_SETTINGS)}
        forwarded |= {"dtype": settings.dtype, "hf_overrides": dict(settings.hf_overrides or {})}
        with suppress(OSError):  # its loss is noticed in the usual way
            write(self.lifeline, {"model": model, "settings": forwarded, "address": address})

    def exit_reason(self) -> str | None:
        """Describes how the process ended, or returns None if it is still running half a second later."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(0.5)
            return f"its process ended with {f'signal {-status}' if status < 0 else f'status {status}'}"
        return None

    def is_stopped(self) -> bool:
        return psutil.Process(self.pid).status() == psutil.STATUS_STOPPED

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self.lifeline.close()
