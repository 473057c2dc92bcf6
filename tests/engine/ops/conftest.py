import pytest
import torch

from livepath.ops.native import NativeOps


@pytest.fixture(scope="module")
def ops(instruction_set):
    return NativeOps(3, instruction_set, "bfloat16")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
