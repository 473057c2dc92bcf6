"""Type annotations as small trees of names. They are never evaluated."""

import ast

from livepath_audit.analysis.python.ir import NONE_TYPE, Annotation
from livepath_audit.syntax.python.nodes import dotted_name, last_name

_WRAPPERS = frozenset({"Annotated", "Final", "Required", "NotRequired", "InitVar", "FromDishka", "Inject"})


def annotation(node: ast.expr | None) -> Annotation | None:
    return None if node is None else _tree(node)


def _tree(node: ast.expr) -> Annotation:
    if type(node) is ast.Name:
        return Annotation(node.id)
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str) and len(node.value) < 500:
            try:
                return _tree(ast.parse(node.value.strip(), mode="eval").body)
            except (SyntaxError, ValueError):
                return Annotation("Any")
        return NONE_TYPE
    if isinstance(node, ast.BinOp):
        return Annotation("|", (_tree(node.left), _tree(node.right)))
    if not isinstance(node, ast.Subscript):
        return Annotation(dotted_name(node) or "Any")
    name = last_name(node.value)
    arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if name == "Literal":
        return Annotation("str")
    if name in _WRAPPERS and arguments:
        return _tree(arguments[0])
    generic = "|" if name in ("Optional", "Union") else dotted_name(node.value) or "Any"
    return Annotation(generic, tuple(map(_tree, arguments)))


def metadata(node: ast.expr | None) -> list[ast.expr]:
    """The calls in `Annotated[T, ...]` at any depth of an annotation, which frameworks do run."""
    if type(node) is ast.BinOp:
        return metadata(node.left) + metadata(node.right)
    if type(node) is not ast.Subscript:
        return []
    arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    own = arguments[1:] if last_name(node.value) == "Annotated" else []
    inner = [call for each in arguments for call in metadata(each)]
    return [*inner, *(each for each in own if isinstance(each, ast.Call))]
