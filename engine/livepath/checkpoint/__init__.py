"""Reads models from safetensors folders, GGUF files and the Hub, and presents them all as a `Checkpoint`."""

from livepath.checkpoint.adapters import SwitchableAdapter, open_adapter
from livepath.checkpoint.base import Checkpoint, TokenizerFiles
from livepath.checkpoint.blocks import QuantizedMatrix, ReorderedMatrix, Weight, as_floats
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.files import read_text
from livepath.checkpoint.folder import module_weights
from livepath.checkpoint.identity import FileIdentity
from livepath.checkpoint.opening import open_tokenizer, read_checkpoint
from livepath.checkpoint.pooling import HeadModule, Mode, PoolingSpec, Task
from livepath.checkpoint.ranges import (
    ExpertStack,
    FileRange,
    MatrixSpec,
    RangeFinder,
    matrix_spec,
    nth_matrix,
)
from livepath.checkpoint.sharding import Axis, ShardRange
from livepath.checkpoint.source import using_hub_token
from livepath.checkpoint.towers import TowerFiles
from livepath.checkpoint.weights import DRAFT_PREFIX, Weights, is_token_table
from livepath.checkpoint.wrappers import Wrapper

__all__ = [
    "DRAFT_PREFIX",
    "Axis",
    "Checkpoint",
    "ExpertStack",
    "FamilyFormat",
    "FileIdentity",
    "FileRange",
    "HeadModule",
    "MatrixSpec",
    "Mode",
    "PoolingSpec",
    "QuantizedMatrix",
    "RangeFinder",
    "ReorderedMatrix",
    "ShardRange",
    "SwitchableAdapter",
    "Task",
    "TokenizerFiles",
    "TowerFiles",
    "Weight",
    "Weights",
    "Wrapper",
    "as_floats",
    "is_token_table",
    "matrix_spec",
    "module_weights",
    "nth_matrix",
    "open_adapter",
    "open_tokenizer",
    "read_checkpoint",
    "read_text",
    "using_hub_token",
]
