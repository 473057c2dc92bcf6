"""Attributes, and what `cfg` asks of a build."""

import re
from collections.abc import Container, Iterator
from typing import NamedTuple

from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_TOKEN = re.compile(r'\w+\s*=\s*"[^"]*"|\w+|[()]')
_TEST = re.compile(r"(?:\w+::)*(?:\w*test|test_case|test_matrix|bench|quickcheck)")
# Attributes that leave a function's callers as they are. Any other is a macro that may register it.
_PLAIN = re.compile(
    r"(?:\w+::)*(?:inline|cold|cfg|cfg_attr|doc|allow|expect|warn|deny|forbid|must_use|deprecated|track_caller"
    r"|target_feature|instrument|async_trait|async_recursion|cached|automatically_derived|(?:un)?stable|main)"
    r"|(?:rustfmt|clippy|diagnostic)::.*"
)
_CONDITIONAL = re.compile(r',\s*(derive|path|serde|arg|clap)\s*(?:\(([^()]*)\)|=\s*("[^"]*"))')
_MOST_NESTED = 50


class Attribute(NamedTuple):
    name: str
    # What follows the name, without its outer parentheses or `=`.
    arguments: str


class Build(NamedTuple):
    """When some code is compiled."""

    condition: Term = terms.TRUE
    only_tests: bool = False


def with_attributes(items: list[Syntax]) -> Iterator[tuple[Syntax, list[Attribute]]]:
    pending: list[Attribute] = []
    for item in items:
        if item.type == "attribute_item":
            pending += read_attribute(item)
        elif item.type != "inner_attribute_item":
            yield item, pending
            pending = []


def read_attribute(item: Syntax) -> list[Attribute]:
    found = []
    for each in parts(item):
        name = text(each.named_child(0)) if each.named_child_count else ""
        found.append(Attribute(name, text(field(each, "arguments"))[1:-1] or text(field(each, "value"))))
    # What `cfg_attr` may add is taken as added, unless that would hide code or make it a test.
    inner = _CONDITIONAL.findall(arguments_of(found[:1], "cfg_attr"))
    return found + [Attribute(name, listed or value) for name, listed, value in inner]


def is_test(attributes: list[Attribute]) -> bool:
    return any(_TEST.fullmatch(each.name) for each in attributes)


def registrar(attributes: list[Attribute]) -> str | None:
    return next((each.name for each in attributes if not _PLAIN.fullmatch(each.name)), None)


def arguments_of(attributes: list[Attribute], *names: str) -> str:
    return ", ".join(each.arguments for each in attributes if each.name in names)


def restricted(build: Build, predicate: str, enabled: Container[str], testing: Term) -> Build:
    """`build`, once `#[cfg(predicate)]` has to hold too."""
    tokens = _TOKEN.findall(predicate)[::-1]

    def read(depth: int) -> Build:
        word = tokens.pop() if tokens else ""
        if word in ("all", "any", "not") and tokens[-1:] == ["("] and depth < _MOST_NESTED:
            tokens.pop()
            inner = []
            while tokens and tokens[-1] != ")":
                inner.append(read(depth + 1))
            del tokens[-1:]
            conditions, flags = [each.condition for each in inner], [each.only_tests for each in inner]
            if word == "not":
                return Build(terms.negate(terms.all_of(*conditions)))
            if word == "all":
                return Build(terms.all_of(*conditions), any(flags))
            return Build(terms.any_of(*conditions), bool(flags) and all(flags))
        if feature := re.fullmatch(r'feature\s*=\s*"(.*)"', word):
            return Build(feature_setting(feature[1], enabled))
        return Build(testing, True) if word in ("test", "doctest") else Build(UNKNOWN)

    own = read(0)
    condition = build.condition if own.condition is UNKNOWN else terms.all_of(build.condition, own.condition)
    return Build(
        own.condition if build.condition == terms.TRUE else condition, build.only_tests or own.only_tests
    )


def feature_setting(name: str, enabled: Container[str]) -> Term:
    return terms.negate(terms.given("--no-default-features")) if name in enabled else terms.given(name)
