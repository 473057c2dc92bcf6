from livepath.checkpoint.blocks import Blocks, Weight, as_floats
from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.files import read_text
from livepath.checkpoint.identity import FileIdentity
from livepath.checkpoint.opening import open_checkpoint, open_tokenizer
from livepath.checkpoint.places import Form, Place, Stack, form_of, nth_matrix
from livepath.checkpoint.shares import Axis, Share
from livepath.checkpoint.weights import DRAFT_PREFIX, TOKEN_TABLES, Weights

__all__ = [
    "DRAFT_PREFIX",
    "TOKEN_TABLES",
    "Axis",
    "Blocks",
    "Checkpoint",
    "FileIdentity",
    "Form",
    "Place",
    "Share",
    "Stack",
    "TokenizerFiles",
    "Weight",
    "Weights",
    "as_floats",
    "form_of",
    "nth_matrix",
    "open_checkpoint",
    "open_tokenizer",
    "read_text",
]
