"""Parsing with the interpreter's own `ast` module, also of source that is newer than the interpreter."""

import ast
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from livepath_audit.errors import SourceError
from livepath_audit.project.text import decode
from livepath_audit.syntax.model import Span
from livepath_audit.syntax.python.downgrade import Rewritten, downgrade

_CODING = re.compile(rb"(?:[ \t\f]*(?:#.*)?\r?\n)?[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")
Located = ast.stmt | ast.expr | ast.pattern | ast.keyword


@dataclass
class Parsed:
    """A syntax tree, and the way from its nodes back to the text."""

    tree: ast.Module
    text: str
    # The steps by which the text was rewritten for the parser, if it had to be.
    rewrites: tuple[Rewritten, ...] = ()

    @cached_property
    def _line_starts(self) -> list[int]:
        parsed = self.rewrites[-1].source if self.rewrites else self.text.encode()
        return [0, *accumulate(len(line) + 1 for line in parsed.split(b"\n"))]

    def span(self, first: Located, last: Located | None = None) -> Span:
        """From the start of one node to the end of another, or to its own."""
        last = last or first
        end_line = last.end_lineno or last.lineno
        start = self._line_starts[first.lineno - 1] + first.col_offset
        end = self._line_starts[end_line - 1] + (last.end_col_offset or 0)
        for step in reversed(self.rewrites):
            start, end = step.original(start, end)
        return Span(start, end, first.lineno, end_line)


def declared_encoding(data: bytes) -> str:
    declared = _CODING.match(data)
    return declared[1].decode() if declared else "utf-8"


def parse_tree(data: bytes) -> tuple[ast.Module, str]:
    """The syntax tree and the text of a file. Raises SourceError if it is not Python."""
    parsed = parse_text(decode(data, declared_encoding(data)))
    return parsed.tree, parsed.text


def parse_text(text: str) -> Parsed:
    if "\0" in text:
        raise SourceError("not text: it holds NUL bytes")
    try:
        return Parsed(parse_quietly(text), text)
    except SyntaxError as error:
        if "too many" in error.msg:
            raise SourceError(f"line {error.lineno}: nested too deeply ({error.msg})") from error
        return _parse_newer_syntax(text, error)
    except ValueError as error:
        raise SourceError(str(error)) from error
    except (RecursionError, MemoryError) as error:
        raise SourceError("nested too deeply") from error


def _parse_newer_syntax(text: str, error: SyntaxError) -> Parsed:
    try:
        rewrites = downgrade(text.encode("utf-8", "replace"))
        return Parsed(parse_quietly(rewrites[-1].source.decode()), text, rewrites)
    except SyntaxError as later:
        # The first error may have been only the new syntax.
        real = later if (later.lineno or 0) > (error.lineno or 0) else error
        raise SourceError(f"syntax error on line {real.lineno}: {real.msg}") from error
    except (RecursionError, MemoryError) as later:
        raise SourceError("nested too deeply") from later


def parse_quietly(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
