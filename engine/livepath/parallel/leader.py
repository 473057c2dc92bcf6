"""Rank 0, which leads the workers through loading and then has them repeat each of its steps."""

import logging
import signal
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import TracebackType
from typing import Self

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from torch import Tensor

from livepath.cache import BlockCounts
from livepath.checkpoint import Checkpoint, Weights
from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.graph import GraphCapturer, SequenceInput
from livepath.layers import TensorParallel
from livepath.models import ModelConfig
from livepath.ops import BLOCK_TOKENS, CacheLayout, Ops
from livepath.parallel.channel import Message
from livepath.parallel.group import ProcessGroup
from livepath.parallel.plan import bind_rank, fingerprint, local_cache_layout, require_divisible, require_same
from livepath.parallel.worker_pool import WorkerPool

_log = logging.getLogger(__name__)
_SENT_TO_WORKERS = ("token_ids", "first_position", "blocks", "window_blocks", "needed_rows")


class Leader(Collector):
    """Coordinates the ranks. Loading calls its methods in the order below, up to `await_ready`.

    As a context manager, it shuts the workers down if loading fails.
    """

    def __init__(self, model_name: str, settings: EngineSettings) -> None:
        if settings.node_rank:
            raise SettingsError(f"--node-rank {settings.node_rank} is only for `serve MODEL --headless`.")
        if settings.nnodes > 1:
            settings.group_secret()  # so that a missing secret is reported before the model is fetched
        self._model_name = model_name
        self.settings = bind_rank(settings, 0)
        self._workers = WorkerPool(settings)
        self._weight_bytes: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None:
            self._workers.shut_down(str(error) or "Rank 0 was interrupted.")

    def cache_layout(self, checkpoint: Checkpoint, config: ModelConfig) -> CacheLayout:
        """Checks that the model can be split, and returns rank 0's part of the KV cache."""
        size = self.settings.tensor_parallel_size
        return local_cache_layout(require_divisible(checkpoint, config, size), 0, size)

    def init_group(
        self, ops: Ops, capturer: GraphCapturer, config: ModelConfig, weights: Weights
    ) -> TensorParallel:
        """Starts the workers, checks that they have the same model and settings, and connects the ranks."""
        workers, ours = self._workers, fingerprint(self.settings, ops, config, weights)
        workers.start(self._model_name)
        for rank, theirs in workers.receive_all().items():
            require_same(ours, theirs, rank)
        self._group = group = ProcessGroup(
            0, self.settings, ops, workers.check_alive, workers.explain_failure
        )
        workers.on_end = group.abort
        workers.broadcast({"all_alike": True})
        group.connect(workers.address, workers.rendezvous, workers.publish)
        return TensorParallel(group, ops, capturer)

    def await_weights(self, ops: Ops) -> None:
        """Waits until every rank has loaded, so that caches are sized from the memory that is really left."""
        workers = self._workers.receive_all().values()
        self._weight_bytes = [ops.weight_bytes.total(), *(loaded["weight_bytes"] for loaded in workers)]
        for rank, size in enumerate(self._weight_bytes):
            _log.info("Rank %d holds %s bytes of weights (%.0f%%)", rank, f"{size:,}", self._percent(size))
        self._workers.broadcast({"all_loaded": True})

    def agree_on_cache(
        self, blocks: BlockCounts, max_model_len: int, draft_tokens: int
    ) -> tuple[BlockCounts, int]:
        """Returns the numbers of blocks that every rank has memory for, and the context that fits in them."""
        for rank, offer in self._workers.receive_all().items():
            full, sliding = offer["blocks"]
            blocks = BlockCounts(min(blocks.full, full), blocks.sliding and min(blocks.sliding, sliding))
            if blocks.full * BLOCK_TOKENS < max_model_len:
                max_model_len = blocks.full * BLOCK_TOKENS
                _log.warning("The KV cache of rank %d shrinks max-model-len to %d.", rank, max_model_len)
        self._workers.broadcast(
            {"blocks": list(blocks), "max_model_len": max_model_len, "draft_tokens": draft_tokens}
        )
        return blocks, max_model_len

    def await_ready(self) -> None:
        """Ends the loading. From here on, the workers live for as long as this object does."""
        self._workers.receive_all()
        self._workers.logs_failure = True
        weakref.finalize(self, self._workers.shut_down)

    def running(self, spans: Sequence[SequenceInput]) -> AbstractContextManager[None]:
        """Has the workers run the forward pass that rank 0 runs inside this context."""
        inputs = [{name: getattr(span, name) for name in _SENT_TO_WORKERS} for span in spans]
        return self._in_lockstep({"spans": inputs})

    @contextmanager
    def computing_logits(self, hidden: Tensor) -> Iterator[None]:
        """Has the workers compute their part of the logits that rank 0 gathers inside this context."""
        with self._in_lockstep({"logits": list(hidden.shape)}):
            self._group.broadcast(hidden)
            yield

    def failure(self) -> str | None:
        return self._workers.failure

    def collect(self) -> Iterator[Metric]:
        weights = GaugeMetricFamily("livepath:rank_weight_bytes", "Each rank's matrices", labels=["rank"])
        for rank, size in enumerate(self._weight_bytes):
            weights.add_metric([str(rank)], size)
        yield weights
        yield CounterMetricFamily("livepath:collectives", "Exchanges between the ranks", self._group.count)

    def _percent(self, size: int) -> float:
        return 100 * size / sum(self._weight_bytes)

    @contextmanager
    def _in_lockstep(self, command: Message) -> Iterator[None]:
        """Sends a command to the workers. If rank 0 then fails, the ranks are out of step and must stop."""
        with _deferring_interrupts():
            try:
                self._workers.broadcast(command)
                yield
            except RankError:
                raise
            except BaseException as error:
                self._workers.shut_down(f"Rank 0 failed in a step: {error!r}.")
                raise


@contextmanager
def _deferring_interrupts() -> Iterator[None]:
    """Delays Ctrl-C until the step ends, so that the model is still usable in a chat or a notebook."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    caught: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(signal.SIGINT, None)
