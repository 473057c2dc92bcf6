"""The several spellings of a constraint on the output, each read as `StructuredOutputsParams`."""

from typing import Any, Literal

from pydantic import Field

from livepath.errors import RequestError
from livepath.sampling.params import StructuredOutputsParams
from livepath.server.dialects.base import FailFastList, RequestModel
from livepath.server.wire import Json


class StructuredOutputs(RequestModel):
    """Exactly one of `json`, `json_object`, `regex`, `choice` and `grammar`."""

    json_: Json | str | None = Field(None, alias="json", description="A JSON schema.")
    json_object: bool | None = None
    regex: str | None = None
    choice: FailFastList[str] | None = None
    grammar: str | None = Field(None, description="GBNF or Lark.")
    structural_tag: Any = Field(None, description="Refused.")
    whitespace_pattern: str | None = None
    disable_any_whitespace: bool | None = None
    disable_additional_properties: bool | None = None


class NamedSchema(RequestModel):
    schema_: Json | None = Field(None, alias="schema", description="A JSON schema.")


class Format(NamedSchema, extra="allow"):
    """The chat API nests the schema under `json_schema`, and the others put it beside `type`."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    def constraint(self, param: str) -> Json | None:
        schema = (self.json_schema or self).schema_
        if self.type == "text":
            return None
        if schema is None and self.type == "json_schema":
            raise RequestError(f"{param} has the type json_schema, but no schema.", param)
        return {"json_object": True} if schema is None else {"json": schema}


class ConstraintFields(RequestModel):
    response_format: Format | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: Json | str | None = None
    guided_regex: str | None = None
    guided_choice: FailFastList[str] | None = None
    guided_grammar: str | None = None
    guided_whitespace_pattern: str | None = None
    json_schema: Json | str | None = Field(None, description="llama-server's and SGLang's name.")
    grammar: str | None = Field(None, description="llama-server's name.")
    ebnf: str | None = Field(None, description="SGLang's name for a grammar.")
    regex: str | None = Field(None, description="SGLang's name.")
    format: Literal["", "json"] | Json | None = Field(None, description="Ollama's: json, or a schema.")

    def formats(self) -> dict[str, Format | None]:
        return {"response_format": self.response_format}

    def constraints(self) -> dict[str, Json]:
        """What each field that constrains the output asks for."""
        found = {name: given.constraint(name) for name, given in self.formats().items() if given}
        if self.structured_outputs:
            found["structured_outputs"] = self.structured_outputs.model_dump(by_alias=True, exclude_none=True)
        for kind, value in (
            ("json", self.guided_json),
            ("regex", self.guided_regex),
            ("choice", self.guided_choice),
            ("grammar", self.guided_grammar),
        ):
            if value is not None:
                found[f"guided_{kind}"] = {kind: value}
        for name, kind in {
            "json_schema": "json",
            "grammar": "grammar",
            "ebnf": "grammar",
            "regex": "regex",
        }.items():
            if getattr(self, name) not in (None, ""):  # their clients send an empty string for none
                found[name] = {kind: getattr(self, name)}
        if self.format:
            found["format"] = {"json_object": True} if self.format == "json" else {"json": self.format}
        return {name: arguments for name, arguments in found.items() if arguments is not None}

    def constraint(self) -> StructuredOutputsParams | None:
        constraints = self.constraints()
        if not constraints:
            return None
        first, *others = constraints
        if others:
            raise RequestError(
                f"{first} and {others[0]} each constrain the output; give only one.", others[0]
            )
        arguments: Json = {"whitespace_pattern": self.guided_whitespace_pattern} | constraints[first]
        return StructuredOutputsParams(**arguments)
