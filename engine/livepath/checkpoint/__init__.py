from livepath.checkpoint.blocks import Blocks, Weight, as_floats
from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.files import read_text
from livepath.checkpoint.opening import open_checkpoint, open_tokenizer
from livepath.checkpoint.weights import Weights

__all__ = [
    "Blocks",
    "Checkpoint",
    "TokenizerFiles",
    "Weight",
    "Weights",
    "as_floats",
    "open_checkpoint",
    "open_tokenizer",
    "read_text",
]
