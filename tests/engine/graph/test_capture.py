import pytest
import torch

from livepath.errors import CaptureError
from livepath.graph import GraphCapturer, GraphMode
from livepath.ops.native import NativeOps


@pytest.fixture
def ops():
    return NativeOps(2, "auto")


def test_capture_defers_work_and_replay_repeats_it_on_the_live_rows(ops):
    identity, total, x = ops.linear([torch.eye(4)]), torch.zeros(3, 4), torch.ones(3, 4)
    capturer = GraphCapturer(ops.recorder)
    graph = capturer.capture(lambda: identity.add_to(total, x) or total, GraphMode.FULL)
    assert not total.any()
    capturer.replay(graph, 3)
    x *= 10
    capturer.replay(graph, 2)
    assert total[:, 0].tolist() == [11, 11, 1]


def test_a_break_point_runs_python_between_segments_on_every_replay(ops):
    double, x = ops.linear([2 * torch.eye(4)]), torch.ones(1, 4)
    capturer = GraphCapturer(ops.recorder)

    def forward():
        middle = double(x)
        capturer.break_point(lambda tensor: tensor.add_(1), middle)
        return double(middle)

    graph = capturer.capture(forward, GraphMode.PIECEWISE)
    assert capturer.replay(graph, 1)[0, 0] == 6
    x *= 2
    assert capturer.replay(graph, 1)[0, 0] == 10
    with pytest.raises(CaptureError, match="'add_'"):
        capturer.capture(forward, GraphMode.FULL)


def test_captures_do_not_nest(ops):
    capturer = GraphCapturer(ops.recorder)
    with pytest.raises(CaptureError, match="cannot nest"):
        capturer.capture(lambda: capturer.capture(lambda: None, GraphMode.FULL), GraphMode.FULL)


def test_an_op_that_reads_at_once_cannot_be_captured(ops):
    x = torch.ones(2, 2)
    with pytest.raises(CaptureError, match="take_rows"):
        GraphCapturer(ops.recorder).capture(lambda: ops.take_rows(x, [0]), GraphMode.FULL)


@pytest.mark.parametrize("mode", GraphMode)
def test_layers_of_a_graph_reuse_their_buffers(ops, mode):
    identity, start, capturer = ops.linear([torch.eye(4)]), torch.ones(1, 4), GraphCapturer(ops.recorder)
    addresses = set()

    def forward():
        x = start
        for _ in range(20):
            x = identity(x)
            capturer.break_point(lambda _: None, x)
            addresses.add(x.numpy().ctypes.data)
        return x

    assert torch.equal(capturer.replay(capturer.capture(forward, mode), 1), start)
    assert len(addresses) == 2
