"""How each family of models writes tool calls and reasoning.

One description serves the parser, the grammar that forces a call, and the history of a template that
leaves calls out. White space is written as it stands here, and is free when parsing.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

Pieces = tuple[str, ...]


class Tags(NamedTuple):
    """Arguments as `key_start` KEY `key_end` VALUE `value_end`, with strings left unquoted."""

    key_start: str
    key_end: Pieces
    value_end: str
    padding: str = ""  # on each side of a value, and no part of it


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """Calls are `before` CALL `between` CALL `after`, and a CALL is `start` BODY `end`.

    With no `after_name`, BODY is a JSON object that holds the name and the arguments.
    Otherwise it is NAME `after_name` ARGUMENTS, and those are JSON unless there are `tags`.
    """

    names: Pieces  # for --tool-call-parser
    signs: Pieces  # a template that has them all uses this format
    openers: Pieces  # any of these begins calls
    before: Pieces = ()
    start: Pieces = ()
    after_name: Pieces | None = None
    end: Pieces = ()
    between: Pieces = ()
    after: Pieces = ()
    tags: Tags | None = None
    arguments_key: str = "arguments"
    id_marker: str | None = None  # after the name, it introduces an id of the model's own
    bare: str | None = None  # at the very start of an answer, this may begin calls with no opener

    @property
    def markers(self) -> set[str]:
        tags = (self.tags.key_start, *self.tags.key_end, self.tags.value_end) if self.tags else ()
        pieces = (*self.before, *self.start, *(self.after_name or ()), *self.end, *self.after, *tags)
        return {*self.openers, *pieces, self.id_marker or ""}

    @property
    def with_json(self) -> "CallFormat":
        """The nearest format whose arguments are JSON, so that a schema can govern them."""
        return HERMES if self.tags else self

    def head(self, name: str) -> Pieces:
        """What comes between `start` and a call's arguments. `tail` is what follows them."""
        if self.after_name is None:
            quoted = json.dumps(name, ensure_ascii=False)
            return ("{", f'"name": {quoted}, "{self.arguments_key}": ')
        return (name, *self.after_name)

    @property
    def tail(self) -> Pieces:
        return ("}", *self.end) if self.after_name is None else self.end

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """The text for these pairs of a name and its JSON arguments."""
        written = (
            "".join((*self.start, *self.head(name), arguments, *self.tail)) for name, arguments in calls
        )
        return "".join((*self.before, "".join(self.between).join(written), *self.after))


@dataclass(frozen=True, kw_only=True)
class ReasoningFormat:
    names: Pieces  # for --reasoning-parser
    signs: Pieces
    start: str
    end: str
    around_answer: Pieces = ()

    @property
    def markers(self) -> set[str]:
        return {self.start, self.end, *self.around_answer}


HERMES = CallFormat(
    names=("hermes", "granite4"),
    signs=("<tool_call>",),
    openers=("<tool_call>",),
    start=("<tool_call>", "\n"),
    end=("\n", "</tool_call>"),
    between=("\n",),
)
_QWEN_XML = CallFormat(
    names=("qwen3_coder", "qwen3_xml"),
    signs=("<tool_call>", "<function=", "<parameter="),
    openers=("<tool_call>", "<function="),
    start=("<tool_call>", "<function="),
    after_name=(">",),
    tags=Tags("<parameter=", (">",), "</parameter>", padding="\n"),
    end=("</function>", "</tool_call>"),
)
_GLM = CallFormat(
    names=("glm45", "glm47"),
    signs=("<tool_call>", "<arg_key>"),
    openers=("<tool_call>",),
    start=("<tool_call>",),
    after_name=(),
    tags=Tags("<arg_key>", ("</arg_key>", "<arg_value>"), "</arg_value>"),
    end=("</tool_call>",),
)
_LLAMA = CallFormat(
    names=("llama3_json", "llama4_json"),
    signs=('{"name": ', '"parameters": '),
    openers=("<|python_tag|>",),
    between=("; ",),
    arguments_key="parameters",
    bare="{",
)
_MISTRAL_LIST = CallFormat(
    names=("mistral",),
    signs=("[TOOL_CALLS]",),
    openers=("[TOOL_CALLS]",),
    before=("[TOOL_CALLS]", "["),
    between=(", ",),
    after=("]",),
)
_MISTRAL = CallFormat(
    names=("mistral",),
    signs=("[TOOL_CALLS]", "[ARGS]"),
    openers=("[TOOL_CALLS]",),
    start=("[TOOL_CALLS]",),
    id_marker="[CALL_ID]",
    after_name=("[ARGS]",),
)
_GRANITE = CallFormat(
    names=("granite",),
    signs=("<|tool_call|>",),
    openers=("<|tool_call|>", "<tool_call>"),
    before=("<|tool_call|>", "["),
    between=(", ",),
    after=("]",),
    bare="[",
)


def _deepseek(words: str) -> str:
    return f"<\uff5c{words}\uff5c>".replace(" ", "\u2581")


_DEEPSEEK_V31 = CallFormat(
    names=("deepseek_v31",),
    signs=(_deepseek("tool calls begin"),),
    openers=(_deepseek("tool calls begin"), _deepseek("tool call begin")),
    before=(_deepseek("tool calls begin"),),
    start=(_deepseek("tool call begin"),),
    after_name=(_deepseek("tool sep"),),
    end=(_deepseek("tool call end"),),
    after=(_deepseek("tool calls end"),),
)
_DEEPSEEK_V3 = replace(
    _DEEPSEEK_V31,
    names=("deepseek_v3",),
    signs=(*_DEEPSEEK_V31.signs, "```json"),
    start=(*_DEEPSEEK_V31.start, "function", _deepseek("tool sep")),
    after_name=("\n", "```json", "\n"),
    end=("\n", "```", *_DEEPSEEK_V31.end),
    between=("\n",),
)

_THINK = ReasoningFormat(
    names=("qwen3", "deepseek_r1", "deepseek_v3", "glm45"),
    signs=("<think>",),
    start="<think>",
    end="</think>",
)

# Each comes before any whose signs it shares. With no signs, a name means the first that has it.
CALL_FORMATS = (
    _DEEPSEEK_V3,
    _DEEPSEEK_V31,
    _MISTRAL,
    _MISTRAL_LIST,
    _GLM,
    _QWEN_XML,
    _GRANITE,
    HERMES,
    _LLAMA,
    replace(_LLAMA, signs=("<|python_tag|>",)),
)
REASONING_FORMATS = (
    ReasoningFormat(
        names=("granite",),
        signs=("Here is my thought process:",),
        start="Here is my thought process:",
        end="Here is my response:",
    ),
    ReasoningFormat(
        names=("granite",),
        signs=("<think></think>", "<response></response>"),
        start="<think>",
        end="</think>",
        around_answer=("<response>", "</response>"),
    ),
    _THINK,
    replace(_THINK, signs=("</think>",)),
    ReasoningFormat(names=("mistral",), signs=("[THINK]",), start="[THINK]", end="[/THINK]"),
)

Format = TypeVar("Format", bound=CallFormat | ReasoningFormat)


def choose_format(formats: tuple[Format, ...], name: str, template: str) -> Format | None:
    """The one that the template shows signs of. A name other than `auto` is obeyed even with no signs."""
    named = [layout for layout in formats if name in ("auto", *layout.names)]
    for layout in named:
        if all(sign in template for sign in layout.signs):
            return layout
    return named[0] if named and name != "auto" else None
