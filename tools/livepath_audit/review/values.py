"""Where the variables of one function get their values, where those go, and which fields it uses."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property, lru_cache

from livepath_audit.review.shapes import variables
from livepath_audit.syntax.tree import Function, Node, last_name

COLLECTS = ("append", "push", "push_back", "emplace_back", "add", "extend", "insert")
# The most assignments and reads that are followed for one variable. This keeps the cost linear.
_MOST_FOLLOWED = 24
_SUFFIX = re.compile(r"(?i)(?:[fiu]\d+|[iu]size|[ful]+)$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PLACEHOLDER = re.compile(r"\{[\w.]*?(\w+)[}:!]")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in lower case. `kMaxRelErr` and `max_rel_err` both hold max, rel and err."""
    return tuple(word.lower() for word in _WORD.findall(name))


def has_word(pattern: re.Pattern[str], name: str) -> bool:
    return any(map(pattern.fullmatch, words(last_name(name))))


def number(node: Node) -> float | None:
    if node.kind == "negative" and (inner := number(node.children[0])) is not None:
        return -inner
    if node.kind != "number":
        return None
    digits = node.text.replace("_", "")
    try:
        return float.fromhex(digits.rstrip("uUlL")) if "0x" in digits else float(_SUFFIX.sub("", digits))
    except (ValueError, OverflowError):
        return None


def is_float(node: Node) -> bool:
    return node.kind == "number" and "0x" not in node.text and bool(re.search(r"\.|\d[eE]|f", node.text))


def variable(target: Node) -> str:
    """The variable that an assignment to this changes."""
    return variable(target.children[0]) if target.kind == "index" else target.dotted


class DataFlow:
    """Flow-insensitive data flow in one function: a variable holds every value ever assigned to it."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.assigned: dict[str, list[Node]] = defaultdict(list)
        for node in function.nodes:
            if node.kind in ("assign", "generator") or node.matches("loop", "for"):
                self._bind(node.children[0], node.children[min(1, len(node.children) - 1)])
            elif node.kind == "call" and node.receiver and node.text in COLLECTS:
                self.assigned[variable(node.receiver)] += node.arguments
            elif node.kind == "lambda" and node.parent and node.parent.kind == "call":
                for source in [each for each in node.parent.operands if each is not node][:1]:
                    self._bind(node.children[0], source)
        self.assigned.pop("", None)
        for values in self.assigned.values():
            del values[_MOST_FOLLOWED:]

    def _bind(self, target: Node, value: Node) -> None:
        if target.kind != "list":
            self.assigned[variable(target)].append(value)
        elif value.matches("list", "tuple") and len(value.children) == len(target.children):
            for one, its_value in zip(target.children, value.children, strict=True):
                self._bind(one, its_value)
        else:
            for one in target.children:
                self._bind(one, value)

    def only_value(self, node: Node) -> Node | None:
        """What a variable stands for, if it is assigned exactly once and never changed."""
        given = self.assigned.get(node.dotted, [])
        parent = given[0].parent if len(given) == 1 else None
        is_plain = parent is not None and parent.matches("assign", "=") and parent.children[0].dotted
        return given[0] if is_plain and node.dotted not in self.function.parameters else None

    def helper(self, node: Node) -> Function | None:
        """The other function of this file that a call means."""
        found = self.function.file.by_short_name.get(node.text) if node.kind == "call" else None
        return None if found is self.function else found

    def reads(self, name: str) -> list[Node]:
        found, half = self._reads.get(name, []), _MOST_FOLLOWED // 2
        return found if len(found) <= _MOST_FOLLOWED else found[:half] + found[-half:]

    @cached_property
    def _reads(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self.function.find("name", "member"):
            if (name := node.dotted) and not is_stored_to(node):
                found[name].append(node)
        return found

    def backward_slice(self, node: Node, not_past: Container[Node | str] = ()) -> Iterator[Node]:
        """An expression and all that flows into it. It stops at the nodes and variables in `not_past`."""
        pending, seen = [node], set()
        while pending:
            current = pending.pop()
            if current in not_past or current.dotted in not_past:
                continue
            yield current
            pending += current.children
            if current.dotted not in seen:
                seen.add(current.dotted)
                pending += self.assigned.get(current.dotted, ())

    def inputs(self, node: Node, not_past: Container[Node | str] = ()) -> set[str]:
        """The variables that flow into an expression, without the functions and modules that it calls."""
        names = (each for each in self.backward_slice(node, not_past) if each.kind == "name")
        return {each.text for each in names if each.text in self.variables or not _leads_to_call(each)}

    @cached_property
    def variables(self) -> set[str]:
        return variables(self.function) | {"self", "this"}


def _leads_to_call(name: Node) -> bool:
    while name.parent and name.parent.kind == "member":
        name = name.parent
    return name.use is not name


def is_stored_to(node: Node) -> bool:
    parent = node.parent
    is_binding = parent is not None and parent.kind in ("assign", "declare") and parent.text in ("=", "")
    return parent is not None and is_binding and parent.children[0] is node


def field_reads(function: Function) -> Iterator[str]:
    """The names of the fields that a function reads.

    A string counts too, because reflection and templates read fields through strings.
    """
    own = variables(function) if function.file.idioms.has_implicit_this else None
    for node in function.nodes:
        is_field = node.kind == "member" or (own is not None and node.kind == "name" and node.text not in own)
        if is_field and not is_stored_to(node):
            yield node.text
        elif node.kind == "string":
            yield from [node.text] if node.text.isidentifier() else _PLACEHOLDER.findall(node.text[:2000])
        elif node.matches("other", "tokens"):
            yield from node.names


def fields_read(function: Function) -> set[str]:
    """The fields that a function reads from finished objects. A constructor's own object is not one."""
    if not function.is_constructor:
        return set(field_reads(function))
    return {node.text for node in function.find("member") if node.children[0].text not in ("self", "this")}


def field_stores(constructor: Function) -> Iterator[tuple[str, Node]]:
    """The name and the node of each field that a constructor sets."""
    own, idioms = variables(constructor), constructor.file.idioms
    for node in constructor.nodes:
        if node.kind == "member" and is_stored_to(node) and node.children[0].text in ("self", "this"):
            yield node.text, node
        elif node.kind == "record" and node.text in ("Self", *constructor.name.split(".")):
            yield from ((each.text, each) for each in node.children if each.kind == "keyword")
        elif idioms.has_implicit_this and node.kind == "name" and is_stored_to(node):
            is_declared_here = node.text in own and node.text in constructor.types
            if not is_declared_here:
                yield node.text, node
