"""What code looks like once its names, or its literals too, are taken away."""

import hashlib

from livepath_audit.review.syntax.tree import LITERALS, Function, Node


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
    """What is called keeps its name: the same loop over `sin` and over `cos` does two jobs."""
    own, tokens = {*variables(function), function.short_name}, []
    numbers: dict[str, int] = {}
    for node in function.nodes:
        is_callee = node.parent is not None and node.parent.kind == "call" and node.parent.children[0] is node
        is_named_literal = (
            node.kind == "name" and node.text.isupper() and node.text not in own and not is_callee
        )
        if not keeps_literals and (node.kind in LITERALS or is_named_literal):
            tokens.append("literal")
            continue
        if node.matches("assert", "assert") or node.kind in ("call", "handler", "negative"):
            label = ""
        elif node.kind == "name" and node.text in own:
            label = str(numbers.setdefault(node.text, len(numbers)))
        elif node.kind == "member" and (not is_callee or node.text == function.short_name):
            label = str(numbers.setdefault(f".{node.text}", len(numbers)))
        else:
            label = node.text
        if keeps_literals or node.kind != "negative" or node.children[0].kind != "number":
            tokens.append(f"{node.kind}:{label}/{len(node.children)}")
    return " ".join(tokens)
