"""The tools of the Responses API, as the plain functions that a chat template knows."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import Field
from pydantic_core import from_json

from livepath.server.dialects.base import FailFastList, RequestModel
from livepath.server.dialects.request import function_tool
from livepath.server.wire import Json

# A custom tool takes free text, so the model sees a function with one string.
_CUSTOM_PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class CustomFormat(RequestModel, extra="allow"):
    definition: str | None = Field(
        None, description="A grammar, which is shown to the model but not enforced."
    )


class MemberTool(RequestModel, extra="allow"):
    type: str = Field(description="function, custom or namespace. Hosted tools are skipped.")
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False
    format: CustomFormat | None = None


class ResponsesTool(MemberTool):
    tools: FailFastList[MemberTool] = Field([], description="The members of a namespace.")


@dataclass(frozen=True)
class OfferedTool:
    tool: MemberTool
    namespace: str | None

    @property
    def is_custom(self) -> bool:
        return self.tool.type == "custom"

    def function(self) -> Json:
        tool, name = self.tool, flat_name(self.namespace, self.tool.name)
        if not self.is_custom:
            return function_tool(name, tool.description, tool.parameters, tool.strict)
        definition = tool.format.definition if tool.format else None
        grammar = definition and f"The input's grammar:\n{definition}"
        return function_tool(name, "\n\n".join(filter(None, [tool.description, grammar])), _CUSTOM_PARAMETERS)


def offered_tools(tools: list[ResponsesTool]) -> Iterator[OfferedTool]:
    for tool in tools:
        namespace, members = (tool.name, tool.tools) if tool.type == "namespace" else (None, [tool])
        yield from (OfferedTool(each, namespace) for each in members if each.type in ("function", "custom"))


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def custom_input(arguments: str) -> str:
    """The text that the model gave a custom tool, or all that it wrote if it misnamed the argument."""
    try:
        value = from_json(arguments, allow_partial="trailing-strings")
    except ValueError:
        return arguments
    text = value.get("input") if isinstance(value, dict) else None
    return text if isinstance(text, str) else arguments
