from livepath.text.answer import (
    Answer,
    CallArguments,
    CallEnd,
    CallStart,
    Content,
    Event,
    Reasoning,
    ToolCall,
)
from livepath.text.chat_template import ChatTemplate, Conversation
from livepath.text.detokenizer import Detokenizer
from livepath.text.messages import Message
from livepath.text.parser import AnswerParser, AnswerStyle
from livepath.text.sandbox import Sandbox
from livepath.text.tokenizer import Tokenizer

__all__ = [
    "Answer",
    "AnswerParser",
    "AnswerStyle",
    "CallArguments",
    "CallEnd",
    "CallStart",
    "ChatTemplate",
    "Content",
    "Conversation",
    "Detokenizer",
    "Event",
    "Message",
    "Reasoning",
    "Sandbox",
    "Tokenizer",
    "ToolCall",
]
