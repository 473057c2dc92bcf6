"""Renders a conversation with the model's Jinja template, as transformers does, in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from livepath.errors import ModelError, RequestError
from livepath.text.tokenizer import Escape

Message = Mapping[str, Any]
_ROLES = ("system", "developer", "user", "assistant", "tool")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _refuse, "strftime_now": lambda layout: datetime.now().strftime(layout)}
        try:
            self._template = environment.from_string(source, {**special_tokens, **helpers})
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(
                f"The chat template is invalid at line {error.lineno}: {error.message}"
            ) from error
        self._knows_developer = "developer" in source

    def render(
        self,
        messages: Sequence[Message],
        add_generation_prompt: bool,
        variables: Mapping[str, Any],
        escape: Escape,
    ) -> str:
        if not isinstance(messages, list | tuple) or not messages:
            raise RequestError("messages must be a list of at least one message", "messages")
        turns = [self._normalised(message, index, escape) for index, message in enumerate(messages)]
        try:
            return self._template.render(
                {**variables, "messages": turns, "add_generation_prompt": add_generation_prompt}
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise RequestError(f"The chat template refused these messages: {error}", "messages") from error

    def _normalised(self, message: object, index: int, escape: Escape) -> dict[str, Any]:
        where = f"messages[{index}]"
        if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
            raise RequestError(
                f"{where} must be an object whose role is one of {', '.join(_ROLES)}", "messages"
            )
        turn = {key: value for key, value in message.items() if value is not None and value != []}
        turn["content"] = _text_of(turn.get("content", ""), where)
        if turn["role"] == "developer" and not self._knows_developer:
            turn["role"] = "system"
        return {key: _escaped(value, escape) for key, value in turn.items()}


def _text_of(content: object, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise RequestError(f"{where}.content must be a string or a list of parts", "messages")
    texts = []
    for part in content:
        kind = part.get("type", "text") if isinstance(part, Mapping) else None
        if kind not in ("text", "input_text", "output_text") or not isinstance(part.get("text"), str):
            raise RequestError(
                f"{where}.content has a part of type {kind!r:.40}; only text is supported", "messages"
            )
        texts.append(part["text"])
    return "\n".join(texts)


def _escaped(value: Any, escape: Escape, depth: int = 0) -> Any:
    if depth > 64:
        raise RequestError("messages are nested more than 64 levels deep", "messages")
    if isinstance(value, Mapping):
        return {_escaped(key, escape): _escaped(entry, escape, depth + 1) for key, entry in value.items()}
    if isinstance(value, list):
        return [_escaped(entry, escape, depth + 1) for entry in value]
    return escape(value) if isinstance(value, str) else value


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
