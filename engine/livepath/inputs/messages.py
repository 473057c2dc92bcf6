"""Checks a conversation, and brings the many ways that clients write one into a single shape."""

import json
from collections.abc import Mapping
from itertools import chain
from typing import Any

from livepath.errors import RequestError
from livepath.text.tokenizer import Escape
from livepath.text.tools import json_value

Message = Mapping[str, Any]
Turn = dict[str, Any]
_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
# A word in a part's type, and what such a part is called.
_ATTACHMENTS = {"image": "image", "audio": "audio", "video": "video", "document": "document", "file": "file"}
# Media beside the content: Ollama's images, if the model takes none, and OpenAI's spoken answers.
_MEDIA_KEYS = {"images", "audio"}
_DEEPEST = 64
_ITEM_SIZE = 8


def read_messages(messages: object) -> list[Turn]:
    """Each turn has text for its content, and each of its calls has an id and an object of arguments."""
    if not isinstance(messages, list | tuple) or not messages:
        raise RequestError("messages must be a list of at least one message", "messages")
    return [_read_turn(message, f"messages[{index}]") for index, message in enumerate(messages)]


def _read_turn(message: object, where: str) -> Turn:
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
        raise RequestError(f"{where} must be an object whose role is one of {', '.join(_ROLES)}", "messages")
    turn = {key: value for key, value in message.items() if value is not None and value != []}
    content, thought = without_thinking(turn.get("content", turn.get("refusal", "")))
    turn["content"] = text_of(with_placeholders(content) if turn["role"] == "tool" else content, where)
    for key in sorted(turn.keys() & _MEDIA_KEYS):
        if turn["role"] != "tool":
            raise RequestError(f"{where}.{key} is not supported; only text is", "messages")
        turn["content"] += f"\n{placeholder(key)}"
        del turn[key]
    if "function_call" in turn and "tool_calls" not in turn:  # OpenAI's older spelling
        turn["tool_calls"] = [turn.pop("function_call")]
    if reasoning := turn.get("reasoning") or turn.get("reasoning_content") or turn.get("thinking") or thought:
        if not isinstance(reasoning, str):
            raise RequestError(f"{where}.reasoning must be a string", "messages")
        turn["reasoning"] = turn["reasoning_content"] = reasoning
    if not isinstance(turn.get("tool_call_id", ""), str):
        raise RequestError(f"{where}.tool_call_id must be a string", "messages")
    if "tool_calls" in turn:
        if not isinstance(turn["tool_calls"], list | tuple):
            raise RequestError(f"{where}.tool_calls must be a list", "messages")
        turn["tool_calls"] = [
            _read_call(call, f"{where}.tool_calls[{index}]") for index, call in enumerate(turn["tool_calls"])
        ]
    return turn


def without_thinking(content: object) -> tuple[object, str]:
    """Some clients replay reasoning as parts of the content."""
    if not isinstance(content, list):
        return content, ""
    parts, thoughts = [], []
    for part in content:
        if (
            isinstance(part, Mapping)
            and part.get("type") == "thinking"
            and isinstance(part.get("thinking"), str)
        ):
            thoughts.append(part["thinking"])
        else:
            parts.append(part)
    return parts, "".join(thoughts)


def placeholder(kind: str, reason: str = "this model reads only text") -> str:
    """What the model is shown for a part of a tool's result that it cannot read.

    The client cannot take such a part back, so a refusal would repeat on every later turn.
    """
    noun = next((noun for sign, noun in _ATTACHMENTS.items() if sign in kind), "attachment")
    return f"[{noun} omitted: {reason}]"


def with_placeholders(content: object, *kept: str) -> object:
    """A tool's result, with a text part in the place of each other part whose type is not `kept`."""
    if not isinstance(content, list):
        return content
    kinds = (part.get("type") if isinstance(part, Mapping) else None for part in content)
    return [
        {"type": "text", "text": placeholder(kind)}
        if isinstance(kind, str) and kind not in (*_TEXT_KEYS, *kept)
        else part
        for part, kind in zip(content, kinds, strict=True)
    ]


def text_of(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise RequestError(f"{where}.content must be a string or a list of parts", "messages")
    texts = []
    for part in content:
        part = {"text": part} if isinstance(part, str) else part
        kind = part.get("type", "text") if isinstance(part, Mapping) else None
        text = part.get(_TEXT_KEYS[kind]) if isinstance(kind, str) and kind in _TEXT_KEYS else None
        if not isinstance(text, str):
            raise RequestError(
                f"{where}.content has a part of type {kind!r:.40}; only text is supported, and the images or "
                "audio of a model that takes them",
                "messages",
            )
        texts.append(text)
    return "\n".join(texts)


def _read_call(call: object, where: str) -> dict[str, Any]:
    function = call.get("function", call) if isinstance(call, Mapping) else None
    if (
        not isinstance(call, Mapping)
        or not isinstance(function, Mapping)
        or not isinstance(function.get("name"), str)
    ):
        raise RequestError(f"{where} must have a function with a name", "messages")
    given = function.get("arguments") or {}
    arguments = json_value(given.strip() or "{}") if isinstance(given, str) else given
    if not isinstance(arguments, Mapping):
        # A call that was cut short comes back in every later request, so refusing it would end the chat.
        arguments = {} if arguments is None else {"arguments": given}
    function = {"name": function["name"], "arguments": arguments}
    return {"id": str(call.get("id") or "call"), "type": "function", "function": function}


def arguments_text(call: Mapping[str, Any]) -> str:
    return json.dumps(call["function"]["arguments"], ensure_ascii=False)


def size_of(value: object, depth: int = 0) -> int:
    """The characters in a JSON value's strings, and a few more for each item, which also costs time."""
    if isinstance(value, str):
        return len(value)
    if depth > _DEEPEST or not isinstance(value, Mapping | list | tuple):
        return 0
    items = chain.from_iterable(value.items()) if isinstance(value, Mapping) else value
    return sum(_ITEM_SIZE + size_of(item, depth + 1) for item in items)


def escaped(value: Any, escape: Escape, param: str, depth: int = 0) -> Any:
    """A copy of a JSON value, with every string in it escaped."""
    if depth > _DEEPEST:
        raise RequestError(f"{param} is nested more than {_DEEPEST} levels deep", param)
    if isinstance(value, Mapping):
        return {escape(str(key)): escaped(entry, escape, param, depth + 1) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(entry, escape, param, depth + 1) for entry in value]
    if not isinstance(value, str | int | float | None):
        raise RequestError(f"{param} holds a {type(value).__name__}, which is not a JSON value", param)
    return escape(value) if isinstance(value, str) else value
