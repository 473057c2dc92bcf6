"""The tree-sitter parser for Rust, and ways to read the inside of a macro call with it."""

import re
from functools import cache
from typing import NamedTuple

import tree_sitter
import tree_sitter_rust

from livepath_audit.syntax.native.nodes import Syntax, field, parts, read_source, refuse_deep_nesting, text

COMMENTS_AND_STRINGS = (
    r'(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|\bb?r(?P<q>#{0,16})".*?(?:"(?P=q)|\Z)'
    r"""|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\\n]|\\.)'"""
)
_NOT_CODE = re.compile(COMMENTS_AND_STRINGS, re.DOTALL)
_BLOCK_OPENING = "fn f() {"
_PATH = re.compile(r"(\.\s*|\$|::)?\b([^\W\d]\w*+(?:\s*::\s*[^\W\d]\w*+)*+)\s*(!(?!=))?")


class Fragment(NamedTuple):
    """Code that was parsed on its own, from the tokens that a macro is given."""

    root: Syntax
    tokens: Syntax
    # What to add to the offsets under `root` to get those of the tree that holds `tokens`.
    shift: int


@cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_rust.language()))


def checked_source(data: bytes) -> str:
    """A file's text. Raises SourceError for what is not worth parsing."""
    code = read_source(data)
    refuse_deep_nesting(bare(code))
    return code


def parse_code(code: str) -> Syntax:
    return _parser().parse(code.encode(errors="replace")).root_node


def parse_block(code: str) -> Syntax | None:
    """The code as the inside of a block. None if it is not that."""
    root = parse_code(f"{_BLOCK_OPENING}{code}\n}}")
    return None if root.has_error or root.named_child_count != 1 else field(parts(root)[0], "body")


def macro_arguments(tokens: Syntax) -> Fragment | None:
    """A macro's tokens as the `arguments` of a call, or else as a `block`. None if they are neither."""
    code, shift = text(tokens)[1:-1], tokens.start_byte + 1 - len(_BLOCK_OPENING)
    block = parse_block(f"f({code}\n)")
    if block and len(parts(block)) == 1 and (arguments := field(parts(block)[0], "arguments")):
        return Fragment(arguments, tokens, shift - len("f("))
    block = parse_block(code)
    return Fragment(block, tokens, shift) if block else None


def bare(code: str) -> str:
    """Without comments and strings."""
    return _NOT_CODE.sub(" ", code)


def paths_in(code: str) -> list[tuple[str, tuple[str, ...], bool]]:
    """Each path in some tokens once: the `.`, `$` or `::` before it, its names, and whether it is a macro."""
    found = _PATH.findall(bare(code).replace("$crate", "crate").replace("..", " "))
    return list(
        dict.fromkeys(
            (mark[:1], tuple(re.split(r"\s*::\s*", path)), bool(bang)) for mark, path, bang in found
        )
    )
