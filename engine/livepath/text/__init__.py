"""What inputs and outputs share: the tokenizer, and the formats of tool calls and reasoning."""

from livepath.text.style import AnswerStyle
from livepath.text.tokenizer import Tokenizer

__all__ = ["AnswerStyle", "Tokenizer"]
