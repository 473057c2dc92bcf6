"""What every request body has in common. Null means unset, and unknown fields are ignored."""

from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, Field, PrivateAttr, ValidationError, model_validator
from pydantic_core import ErrorDetails

from livepath.errors import RequestError
from livepath.server.dialects.synonyms import Fields
from livepath.server.dialects.unsupported import Unsupported
from livepath.server.wire import Json, is_finite, parse_object

_Item = TypeVar("_Item")
FailFastList = Annotated[list[_Item], Field(fail_fast=True)]  # a million bad items make one error


class RequestModel(BaseModel):
    """A JSON object in a request."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        if isinstance(data, dict):
            return {name: value for name, value in data.items() if value is not None}
        return data


class NonChatMessage(RequestModel):
    """A message of Responses or Messages. It refuses Chat's tool calls and media, which would be dropped."""

    @model_validator(mode="before")
    @classmethod
    def _without_chat_fields(cls, data: object) -> object:
        for name in ("tool_calls", "function_call", "images", "audio"):
            if isinstance(data, dict) and data.get(name):
                raise ValueError(f"a message cannot have {name} on this route")
        return data


class Body(RequestModel):
    """The body of a route's request."""

    media_type: ClassVar[str] = "application/json"
    unsupported: ClassVar[Unsupported] = {}
    _origins: dict[str, str] = PrivateAttr(default_factory=dict)

    model: str | None = Field(None, description="A served name. Unset means the first.")

    @classmethod
    def parse(cls, data: bytes, content_type: str, max_depth: int) -> Self:
        return cls.read(parse_object(data, max_depth))

    @classmethod
    def read(cls, data: Json) -> Self:
        if not is_finite(data):
            name = next(name[:100] for name, value in data.items() if not is_finite(value))
            raise RequestError(f"{name} has a number that is not finite.", name)
        fields = Fields(data)
        fields.unwrap()
        cls.read_synonyms(fields)
        try:
            body = cls._validated(fields.data)
        except RequestError as error:
            error.param = fields.origins.get(error.param or "", error.param)
            raise
        body._origins = fields.origins
        return body

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        """Puts what the client gave under other names into this body's own fields."""

    @classmethod
    def _validated(cls, data: Json) -> Self:
        for holder in (data, data.get("chat_template_kwargs")):
            if isinstance(holder, dict) and holder.get("chat_template") is not None:
                message = "A request may not bring a chat_template. Give the server one with --chat-template."
                raise RequestError(message, "chat_template" if holder is data else "chat_template_kwargs")
        own = cls.model_fields
        for name, neutral in cls.unsupported.items():
            if data.get(name) is not None and name not in own and data[name] not in neutral:
                raise RequestError(
                    f"{name} is not supported on this route, and would change the answer.", name
                )
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise _clearest(error.errors(include_url=False), data) from error


def _clearest(problems: list[ErrorDetails], data: Json) -> RequestError:
    """A union fails once for each of its members. The one that got furthest is the one that was meant."""
    located = [(_path(problem, data), problem) for problem in problems]
    first_field = located[0][0][:1]
    path, problem = max(
        (each for each in located if each[0][:1] == first_field), key=lambda each: len(each[0])
    )
    where = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return RequestError(f"{where or 'body':.200}: {_complaint(problem):.400}", str(path[0]) if path else None)


def _complaint(problem: ErrorDetails) -> str:
    match problem["type"]:
        case "missing":
            return "This field is required"
        case "model_type" | "model_attributes_type":
            return "Input should be an object"
        case "union_tag_not_found":
            return "Input should have a type"
        case "union_tag_invalid":
            return "The type {tag!r:.40} is not supported, only {expected_tags}".format_map(problem["ctx"])
        case "literal_error":
            return f"{problem['msg']}; got {problem['input']!r:.40}"
    return problem["msg"]


def _path(problem: ErrorDetails, data: Any) -> list[str | int]:
    """The problem's place in the body, without the names of union members that pydantic puts in between."""
    path: list[str | int] = []
    is_missing = problem["type"] == "missing"
    for step in problem["loc"][:-1] if is_missing else problem["loc"]:
        if (isinstance(data, dict) and step in data) or (isinstance(data, list) and isinstance(step, int)):
            path.append(step)
            data = data[step]  # type: ignore[index]
    return [*path, problem["loc"][-1]] if is_missing else path
