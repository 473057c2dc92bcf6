"""The collectives, on torch.distributed: gloo between CPUs, and NCCL between GPUs.

The group is not torch's global one, so a process may hold several models, or use torch.distributed itself.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from torch import Tensor, distributed

from livepath.checkpoint import Share
from livepath.config import EngineSettings
from livepath.layers import Collectives, plainly
from livepath.ops import Ops
from livepath.parallel.network import listen

_distributed: Any = distributed  # its stubs leave out the stores, and the back ends' options


class Group(Collectives):
    """`check` raises if a rank is known to be lost, and `blame` explains a collective that failed."""

    def __init__(
        self,
        rank: int,
        settings: EngineSettings,
        ops: Ops,
        check: Callable[[], None],
        blame: Callable[[Exception], Exception],
    ) -> None:
        self.rank, self.size = rank, settings.tensor_parallel_size
        self.count = 0
        self._ops = ops
        self._check, self._blame = check, blame
        self._others = [other for other in range(self.size) if other != rank]
        self._timeout = timedelta(seconds=settings.distributed_timeout_seconds)
        self._is_one_host = settings.nnodes == 1
        self._is_on_gpu = ops.empty(1, 1).is_cuda
        self._store: Any = None
        self._backend: Any = None

    def open_store(self, host: str) -> int:
        """Where the ranks meet, and its port. Left to bind its own socket, torch would take every address."""
        listener = listen(host, 0)
        port: int = listener.getsockname()[1]
        self._store = _distributed.TCPStore(
            host, port, self.size, True, self._timeout, False, master_listen_fd=listener.detach()
        )
        return port

    def connect(self, address: str, store_host: str, store_port: int) -> None:
        with self._blaming():
            store = self._store or _distributed.TCPStore(
                store_host, store_port, self.size, False, self._timeout
            )
            self._store = store
            self._backend = self._nccl(store) if self._is_on_gpu else self._gloo(store, address)

    def check(self) -> None:
        self._check()

    def sum(self, part: Tensor) -> None:
        if self._is_on_gpu:
            self._finish(lambda: [self._backend.allreduce([part])])
            return
        # gloo's own all-reduce is slower for a few rows, and its order of addition depends on their number.
        parts = {other: self._ops.empty(*part.shape) for other in self._others}
        self._exchange(dict.fromkeys(self._others, part), parts)
        total, *rest = (plainly(parts.get(rank, part)) for rank in range(self.size))
        for each in rest:
            total += each
        if self.rank:
            plainly(part)[:] = total

    def gather(self, part: Tensor, shares: list[Share]) -> Tensor:
        if self.rank:
            self._exchange({0: part}, {})
            return part
        parts = {other: self._ops.empty(len(part), shares[other].size) for other in self._others}
        self._exchange({}, parts)
        whole = self._ops.empty(len(part), shares[0].whole)
        for rank, share in enumerate(shares):
            plainly(whole)[:, share.run] = plainly(parts.get(rank, part))
        return whole

    def broadcast(self, rows: Tensor) -> None:
        """From rank 0."""
        if self.rank:
            self._exchange({}, {0: rows})
        else:
            self._exchange(dict.fromkeys(self._others, rows.contiguous()), {})

    def abort(self) -> None:
        """NCCL's kernels would otherwise wait on the device for a rank that has gone."""
        if self._is_on_gpu and self._backend is not None:
            self._backend.abort()

    def _exchange(self, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> None:
        self._finish(
            lambda: [
                *(self._backend.recv([room], other, 0) for other, room in received.items()),
                *(self._backend.send([rows], other, 0) for other, rows in sent.items()),
            ]
        )

    def _finish(self, begin: Callable[[], Iterable[Any]]) -> None:
        self._check()
        with self._blaming():
            for work in begin():
                work.wait()
        self.count += 1

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise self._blame(error) from error

    def _gloo(self, store: Any, address: str) -> Any:
        gloo = _distributed.ProcessGroupGloo
        options = gloo._Options()  # the only way to name the address that it listens on
        options._devices, options._timeout = [gloo.create_device(hostname=address)], self._timeout
        return gloo(store, self.rank, self.size, options)

    def _nccl(self, store: Any) -> Any:
        if self._is_one_host:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2")  # abort the group, but not the server
        options = _distributed.ProcessGroupNCCL.Options()
        options._timeout = self._timeout
        return _distributed.ProcessGroupNCCL(store, self.rank, self.size, options)
