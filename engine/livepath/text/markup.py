"""Describes how a family of models writes tool calls and reasoning. `formats` lists the families.

One description serves the parser, the grammar that forces a call, and the history of a template that
leaves calls out. White space is written as it stands here, and is free when parsing.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Pieces = tuple[str, ...]
GEMMA_QUOTE = '<|"|>'


def split_at_tags(marker: str) -> list[str]:
    """The parts of a marker that might each be a special token, and the text between them."""
    return [part for part in re.split(r"(<[^<>]+>)", marker) if part]


class Tags(NamedTuple):
    """Arguments as `key_start` KEY `key_end` VALUE `value_end`, with strings left unquoted."""

    key_start: str
    key_end: Pieces
    value_end: str
    padding: str = ""  # on each side of a value, and no part of it
    verbatim: Pieces = ()  # two markers that may enclose a value which holds markup


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """Calls are `before` CALL `between` CALL `after`, and a CALL is `start` BODY `end`.

    With no `after_name`, BODY is a JSON object that holds the name and the arguments.
    Otherwise it is NAME `after_name` ARGUMENTS, and those are in `tags`, or else in the `syntax`:
    JSON, Python's `(key="text")`, or Gemma's `{key:<|"|>text<|"|>}`.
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
    syntax: Literal["json", "python", "gemma"] = "json"
    name_key: str = "name"
    arguments_key: str = "arguments"
    id_marker: str | None = None  # after the name, it introduces an id of the model's own
    bare: str | None = None  # at the very start of an answer, this may begin calls with no opener
    tokens: Pieces = ()  # further special tokens that the parser must see
    stops: Pieces = ()  # tokens that end an answer, whether or not the model's files list them

    @property
    def markers(self) -> set[str]:
        tags = (self.tags.key_start, *self.tags.key_end, self.tags.value_end) if self.tags else ()
        pieces = (*self.before, *self.start, *(self.after_name or ()), *self.end, *self.after, *tags)
        return {*self.openers, *pieces, *self.tokens, self.id_marker or ""}

    @property
    def with_json(self) -> "CallFormat":
        """The nearest format whose arguments are JSON, so that a schema can govern them."""
        if self.tags:
            return HERMES if HERMES.openers[0] in self.openers else replace(self, tags=None)
        return replace(self, syntax="json", after_name=None if self.syntax == "python" else self.after_name)

    def head(self, name: str) -> Pieces:
        """What comes between `start` and a call's arguments. `tail` is what follows them."""
        if self.after_name is None:
            quoted = json.dumps(name, ensure_ascii=False)
            return ("{", f'"{self.name_key}": {quoted}, "{self.arguments_key}": ')
        return (name, *self.after_name)

    @property
    def tail(self) -> Pieces:
        return ("}", *self.end) if self.after_name is None else self.end

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """The text for these pairs of a name and its JSON arguments."""
        if self.syntax == "python":
            calls = [(name, _keyword_arguments(json.loads(arguments))) for name, arguments in calls]
        elif self != self.with_json:
            return self.with_json.write(calls)
        written = (
            "".join((*self.start, *self.head(name), arguments, *self.tail)) for name, arguments in calls
        )
        return "".join((*self.before, "".join(self.between).join(written), *self.after))


def _keyword_arguments(arguments: dict[str, object]) -> str:
    return f"({', '.join(f'{key}={_python(value)}' for key, value in arguments.items())})"


def _python(value: object) -> str:
    """A Python literal, with the double quotes that models are taught."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_python(key)}: {_python(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


@dataclass(frozen=True, kw_only=True)
class ReasoningFormat:
    names: Pieces  # for --reasoning-parser
    signs: Pieces
    start: str
    end: str
    around_answer: Pieces = ()

    @property
    def markers(self) -> set[str]:
        return {self.start, *split_at_tags(self.start), self.end, *self.around_answer}


HERMES = CallFormat(
    names=("hermes", "granite4"),
    signs=("<tool_call>",),
    openers=("<tool_call>",),
    start=("<tool_call>", "\n"),
    end=("\n", "</tool_call>"),
    between=("\n",),
)
