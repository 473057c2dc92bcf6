"""Parsing, also of source that is newer than the interpreter."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from livepath_audit.errors import SourceError
from livepath_audit.project.text import decode

if TYPE_CHECKING:
    from tree_sitter import Node

_CODING = re.compile(rb"(?:[ \t\f]*(?:#.*)?\r?\n)?[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")
# Defaults of type parameters (3.13) and lazy imports (3.15) are newer than the grammar too.
_GENERIC = re.compile(rb"^[ \t]*(?:(?:async[ \t]+)?def|class|type)[ \t]+[\w\x80-\xff]+[ \t]*\[", re.MULTILINE)
_LAZY_IMPORT = re.compile(rb"^([ \t]*)lazy[ \t]+(?=import\b|from\b)", re.MULTILINE)


def parse_tree(source: bytes) -> tuple[ast.Module, str]:
    declared = _CODING.match(source)
    text = decode(source, declared[1].decode() if declared else "utf-8-sig")
    if "\0" in text:
        raise SourceError("not text: it holds NUL bytes")
    try:
        return _parse(text), text
    except SyntaxError as error:
        if "too many" in error.msg:
            raise SourceError(f"line {error.lineno}: nested too deeply ({error.msg})") from error
        try:
            return _parse(_in_older_syntax(text.encode("utf-8", "replace")).decode()), text
        except SyntaxError as later:
            # The first error may have been only the new syntax.
            real = later if (later.lineno or 0) > (error.lineno or 0) else error
            raise SourceError(f"syntax error on line {real.lineno}: {real.msg}") from error
    except ValueError as error:
        raise SourceError(str(error)) from error


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def _in_older_syntax(source: bytes) -> bytes:
    """The same calls on the same lines, in the syntax of Python 3.11."""
    import tree_sitter_python  # Few files need it.
    from tree_sitter import Language, Parser

    source = _without_type_parameters(_LAZY_IMPORT.sub(rb"\1", source))
    return _rewritten(Parser(Language(tree_sitter_python.language())).parse(source).root_node, source)


def _without_type_parameters(source: bytes) -> bytes:
    pieces, done = [], 0
    for match in _GENERIC.finditer(source):
        if match.start() < done:
            continue
        end, depth = match.end(), 1
        while depth and end < min(len(source), match.end() + 5000):
            depth += (source[end] == ord("[")) - (source[end] == ord("]"))
            end += 1
        if not depth:
            pieces += [source[done : match.end() - 1], b" \\\n" * source.count(b"\n", match.end(), end)]
            done = end
    return b"".join([*pieces, source[done:]])


def _rewritten(node: "Node", source: bytes) -> bytes:
    if node.type in ("string", "concatenated_string"):
        return _as_concatenation(node, source)
    children = node.children
    pieces, done = [], node.start_byte if node.parent else 0
    bare_tuple = node.type == "except_clause" and any(child.type == "," for child in children)
    for child in children:
        text = _rewritten(child, source)
        if node.type == "type_alias_statement" and not child.is_named and child.type == "type":
            text = b"_ ="
        elif bare_tuple and child.type in ("except", ":"):
            text = b"except (" if child.type == "except" else b"):"
        pieces += [source[done : child.start_byte], text]
        done = child.end_byte
    return b"".join([*pieces, source[done : node.end_byte]])


def _as_concatenation(node: "Node", source: bytes) -> bytes:
    """`f"a{b}"` becomes `("" + "a" + str(b))`, which any version reads whatever `b` holds."""
    strings = [node] if node.type == "string" else [each for each in node.children if each.type == "string"]
    prefixes = b"".join(source[each.start_byte : each.children[0].end_byte] for each in strings).lower()
    if b"f" not in prefixes and b"t" not in prefixes:
        return source[node.start_byte : node.end_byte]
    pieces, row = [b'(""'], node.start_point.row
    for part in (part for string in strings for part in _string_parts(string)):
        if part.type == "string_content":
            pieces.append(b" + " + ascii(source[part.start_byte : part.end_byte].decode()).encode())
        else:
            pieces += [b"\n" * (part.start_point.row - row), b" + str((", _rewritten(part, source), b"))"]
            row = part.end_point.row
    return b"".join([*pieces, b"\n" * (node.end_point.row - row), b")"])


def _string_parts(node: "Node") -> Iterator["Node"]:
    for child in node.children:
        if child.type == "string_content":
            yield child
        elif child.type in ("interpolation", "format_specifier", "format_expression"):
            if expression := child.child_by_field_name("expression"):
                yield expression
            yield from (part for part in _string_parts(child) if part.type != "string_content")
