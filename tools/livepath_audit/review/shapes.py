"""What code looks like once its names, or its literals too, are taken away."""

import hashlib

from livepath_audit.syntax.tree import LITERALS, Function, Node


def skeleton(node: Node) -> str:
    """Equal for code that differs only in names."""
    named = ("name", "member", "call", "keyword", "handler", "class", "record")
    return " ".join(f"{n.kind}:{'' if n.kind in named else n.text}/{len(n.children)}" for n in node.walk())


def wording(function: Function) -> str:
    """Equal for functions that differ only in the names of their variables and fields."""
    return _numbered(function, keeps_literals=True)


def fingerprint(function: Function) -> bytes:
    """Equal for functions that differ only in those names, in literals and in types."""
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
    """A named constant is one too, and so is the sign before a number."""
    is_constant = node.kind == "name" and node.text.isupper() and node.text not in own and node.use is node
    return (
        is_constant
        or node.kind in LITERALS
        or (node.kind == "negative" and node.children[0].kind == "number")
    )


def _is_free_to_rename(node: Node, own: set[str]) -> bool:
    """What is called keeps its name: the same loop over `sin` and over `cos` does two jobs."""
    return node.text in own if node.kind == "name" else node.kind == "member" and node.use is node
