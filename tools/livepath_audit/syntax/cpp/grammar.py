"""The tree-sitter parsers for C, C++ and CUDA."""

import re
from functools import cache

import tree_sitter
import tree_sitter_cpp
import tree_sitter_cuda

from livepath_audit.syntax.native.nodes import Syntax, descendants

_CUDA = re.compile(r"<<<|\b__(?:global|device|host|shared|constant|managed)__\b")


@cache
def _parser(is_cuda: bool) -> tree_sitter.Parser:
    return tree_sitter.Parser(
        tree_sitter.Language((tree_sitter_cuda if is_cuda else tree_sitter_cpp).language())
    )


def parse_code(code: str) -> Syntax:
    return _parser(bool(_CUDA.search(code))).parse(code.encode(errors="replace")).root_node


def parse_arguments(code: str) -> Syntax | None:
    """Text in parentheses, read as the arguments of a call. None if it is not that."""
    root = parse_code(f"int _ = _{code};")
    return None if root.has_error else next(descendants(root, ("argument_list",)), None)
