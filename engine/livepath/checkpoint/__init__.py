from livepath.checkpoint.base import Checkpoint, TokenizerFiles
from livepath.checkpoint.blocks import QuantizedMatrix, Weight, as_floats
from livepath.checkpoint.files import read_text
from livepath.checkpoint.identity import FileIdentity
from livepath.checkpoint.opening import open_checkpoint, open_tokenizer
from livepath.checkpoint.ranges import ExpertStack, FileRange, MatrixSpec, matrix_spec, nth_matrix
from livepath.checkpoint.sharding import Axis, ShardRange
from livepath.checkpoint.source import using_hub_token
from livepath.checkpoint.weights import DRAFT_PREFIX, EMBEDDING_TENSORS, Weights

__all__ = [
    "DRAFT_PREFIX",
    "EMBEDDING_TENSORS",
    "Axis",
    "Checkpoint",
    "ExpertStack",
    "FileIdentity",
    "FileRange",
    "MatrixSpec",
    "QuantizedMatrix",
    "ShardRange",
    "TokenizerFiles",
    "Weight",
    "Weights",
    "as_floats",
    "matrix_spec",
    "nth_matrix",
    "open_checkpoint",
    "open_tokenizer",
    "read_text",
    "using_hub_token",
]
