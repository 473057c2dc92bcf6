from livepath.text.chat_template import ChatTemplate, Message
from livepath.text.detokenizer import Detokenizer
from livepath.text.tokenizer import Tokenizer

__all__ = ["ChatTemplate", "Detokenizer", "Message", "Tokenizer"]
