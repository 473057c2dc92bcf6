from livepath.checkpoint.description import Checkpoint, TokenizerFiles
from livepath.checkpoint.files import read_text
from livepath.checkpoint.weights import Weights

__all__ = ["Checkpoint", "TokenizerFiles", "Weights", "read_text"]
