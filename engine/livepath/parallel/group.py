"""The collectives of tensor parallelism: all-reduce, gather and broadcast."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from livepath.checkpoint import ShardRange
from livepath.config import EngineSettings
from livepath.errors import RankError
from livepath.layers import Collectives, array_view
from livepath.ops import Ops
from livepath.parallel.backends import Publish, TorchStore, gloo, nccl
from livepath.parallel.mesh import SocketMesh
from livepath.parallel.rendezvous import RendezvousStore


class ProcessGroup(Collectives):
    """One rank's end of the group: NCCL between GPUs, gloo on one host, or sockets between hosts.

    `check` raises if a rank is known to be lost, and `explain_failure` turns a transport's error into ours.
    """

    def __init__(
        self,
        rank: int,
        settings: EngineSettings,
        ops: Ops,
        check: Callable[[], None],
        explain_failure: Callable[[Exception], Exception],
    ) -> None:
        self.rank, self.size = rank, settings.tensor_parallel_size
        self.count = 0
        self._ops = ops
        self._check, self._explain_failure = check, explain_failure
        self._others = [other for other in range(self.size) if other != rank]
        self._settings = settings
        self._is_on_gpu = ops.empty(1, 1).is_cuda
        self._backend: Any = None
        self._mesh = (
            SocketMesh(rank, settings, check) if settings.nnodes > 1 and not self._is_on_gpu else None
        )

    def connect(self, address: str, rendezvous: RendezvousStore, publish: Publish) -> None:
        with self._explaining_failures():
            if self._is_on_gpu:
                self._backend = nccl(self.rank, self._settings, address, rendezvous, publish)
            elif self._mesh:
                self._mesh.connect(address, rendezvous, publish)
            else:
                self._store = TorchStore(rendezvous, publish)  # torch does not keep its Python half alive
                self._backend = gloo(self.rank, self._settings, address, self._store)

    def check_alive(self) -> None:
        self._check()

    def all_reduce(self, part: Tensor) -> None:
        if self._is_on_gpu:
            with self._collective():
                self._backend.allreduce([part]).wait()
            return
        # Each rank adds all the parts in rank order, which is batch invariant. gloo's own all-reduce is
        # slower for a few rows, and its order of addition depends on their number.
        parts = {other: self._ops.empty(*part.shape) for other in self._others}
        self._exchange(dict.fromkeys(self._others, part), parts)
        total, *rest = (array_view(parts.get(rank, part)) for rank in range(self.size))
        for each in rest:
            total += each
        if self.rank:
            array_view(part)[:] = total

    def gather(self, part: Tensor, shares: list[ShardRange]) -> Tensor:
        if self.rank:
            self._exchange({0: part}, {})
            return part
        parts = {other: self._ops.empty(len(part), shares[other].size) for other in self._others}
        self._exchange({}, parts)
        whole = self._ops.empty(len(part), shares[0].whole)
        for rank, share in enumerate(shares):
            array_view(whole)[:, share.indices] = array_view(parts.get(rank, part))
        return whole

    def broadcast(self, rows: Tensor) -> None:
        """Copies rank 0's rows to every other rank."""
        if self.rank:
            self._exchange({}, {0: rows})
        else:
            self._exchange(dict.fromkeys(self._others, rows.contiguous()), {})

    def abort(self) -> None:
        """Aborts NCCL, whose kernels would otherwise wait forever for a lost rank."""
        if self._is_on_gpu and self._backend is not None:
            self._backend.abort()

    def _exchange(self, sent: Mapping[int, Tensor], received: Mapping[int, Tensor]) -> None:
        with self._collective():
            if self._mesh:
                self._mesh.exchange(sent, received)
                return
            begun = [self._backend.recv([target], other, 0) for other, target in received.items()]
            begun += [self._backend.send([rows], other, 0) for other, rows in sent.items()]
            for work in begun:
                work.wait()

    @contextmanager
    def _collective(self) -> Iterator[None]:
        self._check()
        with self._explaining_failures():
            yield
        self.count += 1

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, RankError) as error:
            raise self._explain_failure(error) from error
