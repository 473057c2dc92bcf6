"""The collectives: a sum over the ranks, and the way to the head and back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from livepath.checkpoint import Share
from livepath.config import EngineSettings
from livepath.errors import RankError
from livepath.layers import Collectives, plainly
from livepath.ops import Ops
from livepath.parallel.backends import BoardStore, Post, gloo, nccl
from livepath.parallel.board import Board
from livepath.parallel.mesh import Mesh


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
        self._settings = settings
        self._is_on_gpu = ops.empty(1, 1).is_cuda
        self._backend: Any = None
        self._mesh = Mesh(rank, settings, check) if settings.nnodes > 1 and not self._is_on_gpu else None

    def connect(self, address: str, board: Board, post: Post) -> None:
        with self._blaming():
            if self._is_on_gpu:
                self._backend = nccl(self.rank, self._settings, address, board, post)
            elif self._mesh:
                self._mesh.connect(address, board, post)
            else:
                self._store = BoardStore(board, post)  # torch does not keep its Python half alive
                self._backend = gloo(self.rank, self._settings, address, self._store)

    def check(self) -> None:
        self._check()

    def sum(self, part: Tensor) -> None:
        if self._is_on_gpu:
            with self._collective():
                self._backend.allreduce([part]).wait()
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
        with self._collective():
            if self._mesh:
                self._mesh.exchange(sent, received)
                return
            begun = [self._backend.recv([room], other, 0) for other, room in received.items()]
            begun += [self._backend.send([rows], other, 0) for other, rows in sent.items()]
            for work in begun:
                work.wait()

    @contextmanager
    def _collective(self) -> Iterator[None]:
        self._check()
        with self._blaming():
            yield
        self.count += 1

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, RankError) as error:
            raise self._blame(error) from error
