"""Keys for comparing code while ignoring its names, or its names and literals."""

import hashlib

from livepath_audit.syntax.tree import LITERALS, Function, Node


def skeleton(node: Node) -> str:
    """A key that is equal for code that differs only in names."""
    named = ("name", "member", "call", "keyword", "handler", "class", "record")
    return " ".join(f"{n.kind}:{'' if n.kind in named else n.text}/{len(n.children)}" for n in node.walk())


def canonical_form(function: Function) -> str:
    """A key that is equal for functions that differ only in the names of their variables and fields."""
    return _numbered(function, keeps_literals=True)


def fingerprint(function: Function) -> bytes:
    """A hash that is equal for functions that differ only in those names, in literals and in types."""
    return hashlib.sha256(_numbered(function, keeps_literals=False).encode(errors="replace")).digest()[:12]


def variables(function: Function) -> set[str]:
    """The parameters and locals."""
    targets = [node.children[0] for node in function.find("assign", "declare", "generator", "lambda", "case")]
    targets += [node.children[0] for node in function.find("loop") if node.text == "for"]
    bound = {
        name.text for each in targets if each.kind not in ("member", "index") for name in each.find("name")
    }
    # A capital in a pattern starts a variant, such as `Some`.
    variants = {name for name in bound if name[:1].isupper() and not name.isupper()}
    return {*function.parameters, *(bound - variants), *(node.text for node in function.find("handler"))}


def _numbered(function: Function, keeps_literals: bool) -> str:
    """The function's tree as text, with each variable replaced by the number of its first appearance."""
    own, tokens = {*variables(function), function.short_name}, []
    numbers: dict[tuple[str, str], int] = {}
    for node in function.nodes:
        if not keeps_literals and _is_literal(node, own):
            tokens += [] if node.kind == "negative" else ["literal"]
            continue
        label: object = "" if node.kind in ("call", "handler") else node.text
        if _is_free_to_rename(node, own):
            label = numbers.setdefault((node.kind, node.text), len(numbers))
        tokens.append(f"{node.kind}:{label}/{len(node.children)}")
    return " ".join(tokens)


def _is_literal(node: Node, own: set[str]) -> bool:
    """Whether a node is a literal, a named constant, or the sign before a number."""
    is_constant = node.kind == "name" and node.text.isupper() and node.text not in own and node.use is node
    return (
        is_constant
        or node.kind in LITERALS
        or (node.kind == "negative" and node.children[0].kind == "number")
    )


def _is_free_to_rename(node: Node, own: set[str]) -> bool:
    """Whether a node is a variable or a field. A callee is not: loops over `sin` and over `cos` differ."""
    return node.text in own if node.kind == "name" else node.kind == "member" and node.use is node
