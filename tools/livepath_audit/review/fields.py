"""Which fields a function stores, and which it reads."""

import re
from collections.abc import Iterator

from livepath_audit.review.shapes import variables
from livepath_audit.syntax.tree import Function, Node

_PLACEHOLDER = re.compile(r"\{[\w.]*?(\w+)[}:!]")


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
