"""The tools of a request, in OpenAI's shape, and which of them it lets the model call."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from livepath.errors import RequestError

# Anything that no format uses to end a name.
NAME = re.compile(r'[^<>\[\]{}"\n]*')


@dataclass(frozen=True)
class Tool:
    definition: dict[str, Any]  # as a template expects it
    name: str
    parameters: Mapping[str, Any]
    is_strict: bool


def read_tools(tools: object) -> list[Tool]:
    if tools is not None and not isinstance(tools, list | tuple):
        raise RequestError("tools must be a list.", "tools")
    return [_read_tool(tool, f"tools[{index}]") for index, tool in enumerate(tools or ())]


def _read_tool(tool: object, where: str) -> Tool:
    if not isinstance(tool, Mapping) or tool.get("type") not in (None, "function"):
        raise RequestError(f"{where} must be an object whose type is function.", "tools")
    given = tool.get("function", {key: value for key, value in tool.items() if key != "type"})
    function = {key: v for key, v in given.items() if v is not None} if isinstance(given, Mapping) else {}
    name, parameters = function.get("name"), function.get("parameters", {})
    if not isinstance(name, str) or not name.strip() or not NAME.fullmatch(name):
        raise RequestError(
            f"{where}.function needs a name, with no brackets, quotes or line breaks; got {name!r:.80}",
            "tools",
        )
    if not isinstance(parameters, Mapping):
        raise RequestError(f"{where}.function.parameters must be a JSON schema object.", "tools")
    return Tool({"type": "function", "function": function}, name, parameters, function.get("strict") is True)


def read_choice(choice: object, tools: list[Tool]) -> tuple[dict[str, Tool], bool]:
    """The tools that may be called, by name, and whether one must be."""
    by_name = {tool.name: tool for tool in tools}
    if choice in (None, "auto", "none"):
        return {} if choice == "none" else by_name, False
    if choice == "required":
        if not tools:
            raise RequestError("tool_choice is required, but there are no tools.", "tool_choice")
        return by_name, True
    function = choice.get("function") if isinstance(choice, Mapping) else None
    name = function.get("name") if isinstance(function, Mapping) else None
    if not isinstance(name, str):
        raise RequestError(
            'tool_choice must be none, auto, required or {"type": "function", "function": {"name": ...}}.',
            "tool_choice",
        )
    if name not in by_name:
        raise RequestError(f"tool_choice names {name!r:.80}, which is not among the tools.", "tool_choice")
    return {name: by_name[name]}, True


def json_value(text: str) -> object:
    """What strict JSON makes of the text, or `...` if it is not JSON."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return ...


def _refuse_constant(name: str) -> None:
    raise ValueError(name)
