import pytest
import torch

from livepath.errors import CaptureError
from livepath.graph import Mode, Seam
from livepath.ops.native import NativeOps


@pytest.fixture
def ops():
    return NativeOps(2, "auto")


def test_capture_defers_work_and_replay_repeats_it_on_the_live_rows(ops):
    identity, total, x = ops.linear([torch.eye(4)]), torch.zeros(3, 4), torch.ones(3, 4)
    seam = Seam(ops.recorder)
    graph = seam.capture(lambda: identity.add_to(total, x) or total, Mode.FULL)
    assert not total.any()
    seam.replay(graph, 3)
    x *= 10
    seam.replay(graph, 2)
    assert total[:, 0].tolist() == [11, 11, 1]


def test_a_break_point_runs_python_between_segments_on_every_replay(ops):
    double, x = ops.linear([2 * torch.eye(4)]), torch.ones(1, 4)
    seam = Seam(ops.recorder)

    def forward():
        middle = double(x)
        seam.break_point(lambda tensor: tensor.add_(1), middle)
        return double(middle)

    graph = seam.capture(forward, Mode.PIECEWISE)
    assert seam.replay(graph, 1)[0, 0] == 6
    x *= 2
    assert seam.replay(graph, 1)[0, 0] == 10
    with pytest.raises(CaptureError, match="'add_'"):
        seam.capture(forward, Mode.FULL)


def test_captures_do_not_nest(ops):
    seam = Seam(ops.recorder)
    with pytest.raises(CaptureError, match="cannot nest"):
        seam.capture(lambda: seam.capture(lambda: None, Mode.FULL), Mode.FULL)


def test_an_op_that_reads_at_once_cannot_be_captured(ops):
    x = torch.ones(2, 2)
    with pytest.raises(CaptureError, match="take_rows"):
        Seam(ops.recorder).capture(lambda: ops.take_rows(x, [0]), Mode.FULL)


@pytest.mark.parametrize("mode", Mode)
def test_layers_of_a_graph_reuse_their_buffers(ops, mode):
    identity, start, seam = ops.linear([torch.eye(4)]), torch.ones(1, 4), Seam(ops.recorder)
    addresses = set()

    def forward():
        x = start
        for _ in range(20):
            x = identity(x)
            seam.break_point(lambda _: None, x)
            addresses.add(x.numpy().ctypes.data)
        return x

    assert torch.equal(seam.replay(seam.capture(forward, mode), 1), start)
    assert len(addresses) == 2
