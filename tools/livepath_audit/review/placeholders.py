"""Tells a function that stands in for work which has not been done."""

import re

from livepath_audit.syntax.comments import find_comments
from livepath_audit.syntax.tree import LITERALS, MODULE, Function, Node

_ADMISSION = re.compile(
    r"\b(?:TODO|FIXME|XXX)\b"
    r"|(?i:^\W*(?:todo|stub(?:bed)?|placeholder|dummy)\b|\bnot (?:yet )?implemented\b|\bto be implemented\b"
    r"|\b(?:real|actual) implementation\b|\bimplement (?:me|this|later)\b)",
    re.MULTILINE,
)


def is_placeholder(function: Function) -> bool:
    """It only says that it is not implemented, or it does nothing and a comment admits as much."""
    statements = [each for each in function.body.children if not _only_logs(each)]
    is_abstract = any("abstractmethod" in each.names or "overload" in each.names for each in function.marks)
    if function.name == MODULE or function.is_test_code or is_abstract or len(statements) > 1:
        return False
    if any(each.matches("call", "todo!") for statement in statements for each in statement.find("call")):
        return statements[0].kind in ("raise", "return", "call")
    refuses = any(each.kind == "raise" and _says_unwritten(each) for each in statements)
    # A method may refuse in order to leave the work to a subclass, and a decorated function to an overload.
    if refuses and "." not in function.name and not function.marks:
        return True
    return (refuses or all(map(_computes_nothing, statements))) and _admits(function)


def _says_unwritten(failure: Node) -> bool:
    """JavaScript and Go have no error of their own for this, so the message says it."""
    is_plain = not failure.names.isdisjoint({"Error", "panic"})
    said = (each.text for each in failure.find("string") if is_plain)
    return "NotImplementedError" in failure.names or any(
        _ADMISSION.search(each) or each == "unimplemented" for each in said
    )


def _only_logs(statement: Node) -> bool:
    return statement.matches("call", "debug", "info", "warn", "warning")


def _computes_nothing(statement: Node) -> bool:
    """Whether it gives a literal, or one of the arguments as it came."""
    if statement.kind not in ("return", "list", *LITERALS):
        return False
    is_echo = [each.kind for each in statement.children] == ["name"]
    return is_echo or all(each.kind in ("return", "list", "negative", *LITERALS) for each in statement.walk())


def _admits(function: Function) -> bool:
    text = "\n".join(function.file.lines[function.first - 1 : function.last])
    said = [
        row for each in find_comments(text, function.file.path) for row in each.rows if "audit:" not in row
    ]
    return any(map(_ADMISSION.search, said + re.findall(r'"""(.*?)"""', text, re.DOTALL)[:1]))
