"""The tree-sitter parser for Rust, and ways to read the inside of a macro call with it."""

import re
from functools import cache

import tree_sitter
import tree_sitter_rust

from livepath_audit.analysis.native.syntax import Syntax, field, parts

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|\bb?r(\#{0,16})".*?(?:"\1|\Z)|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\\n]|\\.)'""",
    re.DOTALL,
)
_PATH = re.compile(r"(\.\s*|\$|::)?\b([^\W\d]\w*+(?:\s*::\s*[^\W\d]\w*+)*+)\s*(!(?!=))?")


@cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_rust.language()))


def parse_code(code: str) -> Syntax:
    return _parser().parse(code.encode(errors="replace")).root_node


def parse_block(code: str) -> Syntax | None:
    """The code as the inside of a block. None if it is not that."""
    root = parse_code(f"fn f() {{{code}\n}}")
    return None if root.has_error or root.named_child_count != 1 else field(parts(root)[0], "body")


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
