"""Parses GBNF, llama.cpp's grammar notation, into a graph in which a rule's uses share one node."""

import re
import string
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

_RULE = re.compile(r"^[ \t]*[\w-]+\s*::=", re.MULTILINE)
_WORD = re.compile(
    r"""
      (?P<space> \s+ | \#[^\r\n]* )
    | (?P<head> [\w-]++ ) \s* ::=
    | (?P<name> [\w-]+ )
    | " (?P<literal> (?: \\. | [^"\\] )*+ ) "
    | \[ (?P<characters> (?: \\. | [^]\\] )*+ ) ]
    | (?P<token> !? < [^<>\s]+ > )
    | (?P<repeat> [*+?] | \{ [^}]* } )
    | (?P<mark> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = r"\\x[0-9A-Fa-f]{2}|\\u[0-9A-Fa-f]{4}|\\U[0-9A-Fa-f]{8}|\\.|."
_RANGE = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {mark: mark for mark in string.punctuation}
_COUNTS = re.compile(r"\{\s*(\d*)\s*(,?)\s*(\d*)\s*}")
_SURROGATES = (0xD800, 0xDFFF)

Range = tuple[int, int]  # the first and last code point


@dataclass(eq=False, repr=False)
class Node:
    children: list["Node"] = field(default_factory=list)


class Sequence(Node):
    pass


class Choice(Node):
    pass


@dataclass(eq=False, repr=False, kw_only=True)
class Repeat(Node):
    least: int
    most: int | None


@dataclass(eq=False, repr=False, kw_only=True)
class Character(Node):
    ranges: list[Range]


@dataclass(eq=False, repr=False, kw_only=True)
class Token(Node):
    """One token of the model's, or with `is_negated` any other."""

    id: int
    is_negated: bool


def is_gbnf(text: str) -> bool:
    return bool(_RULE.search(text))


def token_names(text: str) -> set[str]:
    """What a grammar might name as a token, such as `<think>`."""
    return set(re.findall(r"<[^<>\s]+>", text))


def parse(text: str, token_ids: Mapping[str, int]) -> Node:
    """The rule `root`. A rule runs until the next one starts, so a line may begin with a bar."""
    parser = _Parser(token_ids)
    for word in _WORD.finditer(text):
        kind = word.lastgroup or ""
        try:
            parser.read(kind, word[kind])
        except ValueError as error:
            line = text.count("\n", 0, word.start()) + 1
            raise ValueError(f"line {line} of the grammar has {error}") from error
    return parser.root()


class _Parser:
    def __init__(self, token_ids: Mapping[str, int]) -> None:
        self._token_ids = token_ids
        self._rules: defaultdict[str, Choice] = defaultdict(Choice)
        self._open: list[Choice] = []  # the rule that is being read, then its open parentheses

    def root(self) -> Node:
        if len(self._open) > 1:
            raise ValueError("the grammar ends before a parenthesis is closed")
        root = self._rules["root"]
        for name, rule in self._rules.items():
            if not rule.children:
                raise ValueError(f"the grammar does not define the rule {name}")
        return root

    def read(self, kind: str, text: str) -> None:
        if kind == "space":
            return
        if kind == "head":
            if len(self._open) > 1:
                raise ValueError(f"the rule {text} inside an unclosed parenthesis")
            self._rules[text].children = [Sequence()]  # as in llama.cpp, the last definition counts
            self._open = [self._rules[text]]
            return
        if not self._open:
            raise ValueError(f"{text!r:.40} before the first rule")
        items = self._open[-1].children[-1].children
        match kind, text:
            case "name", _:
                items.append(self._rules[text])
            case "literal", _:
                points = map(_code_point, re.findall(_CHARACTER, text, re.DOTALL))
                items.append(Sequence([_character([(point, point)]) for point in points]))
            case "characters", _:
                items.append(_character_class(text))
            case "token", _:
                items.append(self._token(text))
            case "repeat", _ if items:
                items[-1] = _repeat(items[-1], text)
            case "mark", ".":
                items.append(_character([(0, sys.maxunicode)]))
            case "mark", "|":
                self._open[-1].children.append(Sequence())
            case "mark", "(":
                self._open.append(Choice([Sequence()]))
                items.append(self._open[-1])
            case "mark", ")" if len(self._open) > 1:
                self._open.pop()
            case "mark", '"' | "[" | "{" | "<":
                raise ValueError(f"a {text} that is not closed")
            case _:
                raise ValueError(f"an unexpected {text!r:.40}")

    def _token(self, text: str) -> Token:
        name = text.removeprefix("!")
        if numbered := re.fullmatch(r"<\[([0-9]+)]>", name):
            return Token(id=int(numbered[1]), is_negated=name != text)
        if name not in self._token_ids:
            raise ValueError(f"{name}, which is not a token of this model")
        return Token(id=self._token_ids[name], is_negated=name != text)


def _repeat(item: Node, text: str) -> Repeat:
    counts = _COUNTS.fullmatch({"*": "{0,}", "+": "{1,}", "?": "{0,1}"}.get(text, text))
    if not counts or not (counts[1] or counts[3]) or (counts[3] and not counts[2]):
        raise ValueError(f"the repetition {text:.40}, which is none of {{m}}, {{m,}} and {{m,n}}")
    least = int(counts[1] or 0)
    most = int(counts[3]) if counts[3] else None if counts[2] else least
    if most is not None and most < least:
        raise ValueError(f"the repetition {text:.40}, whose maximum is below its minimum")
    return Repeat([item], least=least, most=most)


def _code_point(text: str) -> int:
    if len(text) == 1:
        return ord(text)
    if len(text) > 2 and int(text[2:], 16) <= sys.maxunicode:
        return int(text[2:], 16)
    if text[1] in _ESCAPES:
        return ord(_ESCAPES[text[1]])
    raise ValueError(f"the invalid escape {text}")


def _character_class(text: str) -> Character:
    ranges = [
        (_code_point(first), _code_point(last or first))
        for first, last in _RANGE.findall(text.removeprefix("^"))
    ]
    if any(first > last for first, last in ranges):
        raise ValueError(f"a backwards range in [{text:.40}]")
    return _character(_complement(ranges) if text.startswith("^") else ranges)


def _character(ranges: list[Range]) -> Character:
    if any(last >= _SURROGATES[0] for _, last in ranges):
        ranges = _complement([*_complement(ranges), _SURROGATES])
    if not ranges:
        raise ValueError("an empty class or a surrogate, which no character matches")
    return Character(ranges=ranges)


def _complement(ranges: list[Range]) -> list[Range]:
    gaps, start = [], 0
    for first, last in [*sorted(ranges), (sys.maxunicode + 1, sys.maxunicode + 1)]:
        if start < first:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    return gaps
