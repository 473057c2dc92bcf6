"""torch.distributed's back ends: gloo between one host's CPU ranks, and NCCL between GPUs.

Neither is made torch's global group, so a process may hold several models, or use torch.distributed itself.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeAlias

import torch.distributed

from livepath.config import EngineSettings
from livepath.parallel.network import listen
from livepath.parallel.rendezvous import RendezvousStore

Publish: TypeAlias = Callable[[dict[str, str]], None]

_distributed: Any = torch.distributed  # its stubs leave out the stores, and the back ends' options
_Store: Any = getattr(torch.distributed, "Store", object)  # some builds of torch lack it


class TorchStore(_Store):  # type: ignore[misc]
    """A torch.distributed store over the rendezvous store.

    Unlike torch's TCPStore, it needs no port, makes no DNS queries, and notices when a rank is lost.
    """

    def __init__(self, rendezvous: RendezvousStore, publish: Publish) -> None:
        super().__init__()
        self._rendezvous = rendezvous
        self._publish = publish

    def set(self, key: str, value: bytes) -> None:
        self._publish({key: value.hex()})

    def get(self, key: str) -> bytes:
        return bytes.fromhex(self._rendezvous.wait_for(key))

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self._rendezvous.wait_for(key)


def gloo(rank: int, settings: EngineSettings, address: str, store: TorchStore) -> Any:
    kind = _distributed.ProcessGroupGloo
    options = kind._Options()  # the only way to name the address that it listens on
    options._devices, options._timeout = [_gloo_device(address)], _timeout(settings)
    return kind(store, rank, settings.tensor_parallel_size, options)


def _gloo_device(address: str) -> Any:
    """Creates gloo's I/O thread with a scheduling policy that does not preempt others.

    That thread spins on a lock that the sender holds, so it must not take the sender's core when it wakes.
    """

    def create() -> Any:
        with suppress(AttributeError, OSError):  # only Linux has this policy, which a new thread inherits
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        return _distributed.ProcessGroupGloo.create_device(hostname=address)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(create).result()


def nccl(
    rank: int, settings: EngineSettings, address: str, rendezvous: RendezvousStore, publish: Publish
) -> Any:
    """Creates an NCCL group. It needs a TCPStore, because its threads keep using the store from C++."""
    size, timeout = settings.tensor_parallel_size, _timeout(settings)
    if rank == 0:
        listener = listen(address, 0)  # left to bind its own socket, torch would take every address
        port = listener.getsockname()[1]
        store = _distributed.TCPStore(
            address, port, size, True, timeout, False, master_listen_fd=listener.detach()
        )
        publish({"store": f"{address} {port}"})
    else:
        host, port = rendezvous.wait_for("store").split()
        store = _distributed.TCPStore(host, int(port), size, False, timeout)
    if settings.nnodes == 1:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")  # abort the group, but not the server
    options = _distributed.ProcessGroupNCCL.Options()
    options._timeout = timeout
    return _distributed.ProcessGroupNCCL(store, rank, size, options)


def _timeout(settings: EngineSettings) -> timedelta:
    return timedelta(seconds=settings.distributed_timeout_seconds)
