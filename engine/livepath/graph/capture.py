"""Graph capture: records a forward pass as segments of kernel launches, with Python between them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum

from torch import Tensor

from livepath.errors import CaptureError, GenerationError
from livepath.graph.stray_ops import RefuseTorchOps
from livepath.ops import Recorder, Segment


class GraphMode(StrEnum):
    FULL = "full"  # break points are recorded like any other op, and only host breaks end a segment
    PIECEWISE = "piecewise"  # each break point runs as Python between two segments


@dataclass
class GraphCounters:
    """Counts captures and replays for `/metrics`, since the logits cannot show which path ran."""

    scopes: Counter[GraphMode] = field(default_factory=Counter)
    segments_captured: int = 0
    breaks_registered: int = 0
    break_points_reached: int = 0
    replays: int = 0
    host_refreshes: int = 0
    device_refreshes: int = 0


@dataclass(frozen=True)
class Graph:
    pieces: list[Segment]  # segments and break points, alternately
    output: Tensor


@dataclass
class _Scope:
    recorder: Recorder
    mode: GraphMode
    pieces: list[Segment] = field(default_factory=list)

    def pause_for(self, run: Callable[..., None], tensors: Sequence[Tensor]) -> None:
        kept = [self.recorder.unpinned(tensor) for tensor in tensors]
        self.pieces += [self.recorder.cut(), lambda live_rows: run(live_rows, *kept)]


class StepListener(ABC):
    @abstractmethod
    def end_step(self) -> None:
        """A forward pass has ended, or has failed."""


class GraphCapturer:
    """Captures and replays graphs. Without a recorder it captures nothing, and every op runs at once."""

    def __init__(self, recorder: Recorder | None) -> None:
        self._recorder = recorder
        self._scope: _Scope | None = None
        self._is_in_step = False
        self._live_rows: int | None = None
        self.counters = GraphCounters()
        self.listeners: list[StepListener] = []

    @contextmanager
    def step(self, live_rows: int | None = None) -> Iterator[None]:
        """Wraps each forward pass. When it ends, listeners release whatever they held for it."""
        if self._is_in_step:
            raise GenerationError("steps cannot nest")
        self._is_in_step, self._live_rows = True, live_rows
        try:
            yield
        finally:
            self._is_in_step, self._live_rows = False, None
            for listener in self.listeners:
                listener.end_step()

    def capture(self, forward: Callable[[], Tensor], mode: GraphMode) -> Graph | None:
        """Records `forward` without running its ops. Returns None if there is no recorder."""
        if self._recorder is None:
            return None
        if self._scope is not None:
            raise CaptureError("captures cannot nest")
        self.counters.scopes[mode] += 1
        self._scope = scope = _Scope(self._recorder, mode)
        try:
            scope.recorder.begin()
            with nullcontext() if scope.recorder.keeps_torch_ops else RefuseTorchOps():
                output = forward()
            scope.pieces.append(scope.recorder.cut())
            graph = Graph(scope.pieces, scope.recorder.unpinned(output))
        except Exception as error:
            raise CaptureError(f"The {mode} capture failed: {error}") from error
        finally:
            scope.recorder.end()
            self._scope = None
        self.counters.segments_captured += len(graph.pieces) // 2 + 1
        self.counters.breaks_registered += len(graph.pieces) // 2
        return graph

    def break_point(self, run: Callable[..., None], *tensors: Tensor) -> None:
        """Calls `run(*tensors)`, now or at this point of each piecewise replay.

        `run` writes its results into some of the tensors, so nothing need run during the capture,
        when they hold garbage, and nothing is copied on replay.
        """
        self.counters.break_points_reached += 1
        scope = self._scope
        if scope is None or scope.mode is GraphMode.FULL:
            run(*tensors)
            return
        scope.pause_for(lambda live_rows, *kept: run(*kept), tensors)

    def host_break(self, run: Callable[..., None], *tensors: Tensor) -> None:
        """A break point in every mode, for work that no launch can do: `run(live_rows, *tensors)`."""
        self.counters.break_points_reached += 1
        if self._scope is None:
            run(self._live_rows or len(tensors[0]), *tensors)
        else:
            self._scope.pause_for(run, tensors)

    def replay(self, graph: Graph, live_rows: int) -> Tensor:
        for piece in graph.pieces:
            piece(live_rows)
        self.counters.replays += 1
        return graph.output[:live_rows]
