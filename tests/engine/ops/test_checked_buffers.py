"""Shapes, dtypes and indices are refused before a kernel sees them."""

import pytest
import torch

from livepath.ops import AttentionMetadata, CacheShape
from livepath.ops.native import NativeOps
from tests.engine.ops.test_kernels import integers


@pytest.fixture
def ops():
    return NativeOps(2, "auto")


@pytest.mark.parametrize(
    ("x", "complaint"),
    [
        (torch.ones(2, 8, dtype=torch.float64), "wrong dtype"),
        (torch.ones(2, 16)[:, ::2], "not contiguous"),
        (torch.ones(1, 8).expand(2, 8), "not contiguous"),
        (torch.ones(2, 8, 1), "axes"),
        (torch.ones(2, 9), "takes 8 inputs"),
        (torch.ones(3, 8), "wrong shape"),
    ],
)
def test_a_bad_activation(ops, x, complaint):
    with pytest.raises(ValueError, match=complaint):
        ops.linear([torch.ones(4, 8)]).add_to(torch.ones(2, 4), x)


@pytest.mark.parametrize("token", [-1, 32])
def test_a_token_outside_the_table(ops, token):
    with pytest.raises(IndexError, match="token id"):
        ops.linear([torch.ones(32, 8)]).embed(integers([0, token]))


@pytest.mark.parametrize(
    ("position", "sequence", "table", "complaint"),
    [
        (-1, 0, [0, 1], "position"),
        (32, 0, [0, 1], "column"),
        (0, 1, [0, 1], "sequence"),
        (20, 0, [0, 16], "block 16"),
        (0, 0, [-1, 0], "block -1"),
    ],
)
def test_a_position_outside_the_cache(ops, position, sequence, table, complaint):
    cache, x = ops.cache(CacheShape(1, 1, 16), 16)[0], torch.ones(1, 16)
    tokens = AttentionMetadata(integers([position]), integers([sequence]), integers([table]))
    with pytest.raises(IndexError, match=complaint):
        cache.store(x, x, tokens)
    with pytest.raises(IndexError, match=complaint):
        cache.attend(x, tokens, 1.0, x.clone())


def test_a_replay_checks_its_indices_again_before_it_writes(ops):
    table, residual, token_ids = ops.linear([torch.ones(32, 32)]), torch.zeros(1, 32), integers([0])
    ones = torch.ones(1, 32)
    ops.recorder.begin()
    table.add_to(residual, ones)
    table.embed(token_ids)
    replay = ops.recorder.cut()
    ops.recorder.end()
    token_ids[0] = 99
    with pytest.raises(IndexError, match="token id 99"):
        replay(1)
    assert not residual.any()
