"""Part of `guard-lost`: a JavaScript route loses its last check of who may use it.

The check is a middleware of Express, a hook of Fastify, a decorator of NestJS or a kind of tRPC procedure.
As in Python, it is known by its name, and swapping it or moving it further out loses nothing.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, Span
from livepath_audit.review.rules.access_guards import names_access
from livepath_audit.syntax.javascript.file import File
from livepath_audit.syntax.javascript.grammar import (
    CLASSES,
    FUNCTIONS,
    NAME,
    arguments_of,
    decorators_of,
    string_of,
)
from livepath_audit.syntax.javascript.names import member_key, scope_of
from livepath_audit.syntax.model import TextFile
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, text, walk

_VERBS = ("get", "post", "put", "patch", "delete", "all")
_OWN_ACCESS = re.compile(
    r"(?i)protect(?:ed)?|\w*(?:auth\w*|jwt|roles?|admin)(?:guard|middleware)|authenticate\w+"
    r"|(?:protected|private|authed|admin)procedure"
)
_APPLIES_TO_MANY = re.compile(r"(?:\.use|\.addHook|useGlobalGuards)\(.*|APP_GUARD")


class _Route(NamedTuple):
    node: Syntax
    checks: set[str]


def hits(change: Change, repair: str) -> Iterator[Hit]:
    files = [each for each in change.files if each.new and not each.new.module.is_test_code]
    files = [each for each in files if isinstance(each.after, File) and change.is_own(each.path)]
    versions = [(file, _routes(file.before), _routes(file.after)) for file in files if file.old]
    is_moved_out = any(
        _shared_checks(each.new_text) > _shared_checks(each.old_text) for each in files
    ) or any(
        now.node.type in CLASSES and name in old and now.checks - old[name].checks
        for _, old, new in versions
        for name, now in new.items()
    )
    for file, old, new in () if is_moved_out else versions:
        for name in (each for each in new if each in old and old[each].checks and not new[each].checks):
            before, node = old[name].node, new[name].node
            first, last = node.start_point[0] + 1, node.end_point[0] + 1
            is_inlined = _refusals(node) > _refusals(before) or (
                _checks(NAME.findall(text(node))) - _checks(NAME.findall(text(before)))
            )
            if file.new and not is_inlined and change.is_live(file.new.function_at(first)):
                problem = f"{name} is no longer behind `{min(old[name].checks)}`"
                start = next(iter(decorators_of(node)), node).start_point[0] + 1
                yield Hit(file.path, first, problem, repair, name, [Span(file.path, start, last)])


def _refusals(node: Syntax) -> int:
    return len(re.findall(r"\bthrow\b|\b40[13]\b", text(node)))


def _shared_checks(code: str) -> int:
    return sum(e == "APP_GUARD" or bool(_checks(NAME.findall(e))) for e in _APPLIES_TO_MANY.findall(code))


def _checks(names: list[str]) -> set[str]:
    return {each for each in names if names_access(each, _OWN_ACCESS)}


def _declared(nodes: list[Syntax]) -> set[str]:
    """The checks that are named outside any handler."""
    kinds = {*FUNCTIONS, "identifier", "property_identifier"}
    return _checks([text(e) for node in nodes for e in descendants(node, kinds) if e.type not in FUNCTIONS])


def _routes(file: TextFile | None) -> dict[str, _Route]:
    return dict(_routes_in(file.root)) if isinstance(file, File) else {}


def _routes_in(root: Syntax) -> Iterator[tuple[str, _Route]]:
    for node in walk(root, ("call_expression", "method_definition", "pair", *CLASSES)):
        if node.type == "call_expression":
            callee, given = field(node, "function"), arguments_of(node)
            verb, path = text(field(callee, "property")), string_of(next(iter(given), None))
            if verb in (*_VERBS, "use") and path and path.startswith("/") and given[1:]:
                yield f"{verb.upper()} {path}", _Route(node, _declared(given[1:-1]))
        elif node.type != "pair":
            marks = [
                *decorators_of(node),
                *(decorators_of(node.parent or node) if node.type in CLASSES else ()),
            ]
            yield scope_of(node) + text(member_key(node)), _Route(node, _declared(marks))
        elif re.match(r"[\w.]*[pP]rocedure\b", text(value := field(node, "value"))[:80]) and value:
            yield scope_of(node) + text(member_key(node)), _Route(node, _declared([value]))
