"""One file without its comments and directives, ready for macros to be expanded.

Strings and characters are spelt in hexadecimal, so that later passes never meet a bracket or a name in one.
"""

import re
import zlib
from copy import copy
from dataclasses import dataclass, field

from livepath_audit.errors import SourceError
from livepath_audit.syntax.cpp.offsets import Rewritten
from livepath_audit.syntax.native.nodes import MOST_NESTING, refuse_deep_nesting

_LEXEME = re.compile(
    r"""//(?:[^\n\\]|\\.?)*+ | /\*.*?(?:\*/|\Z)
    | \b(?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
    | "(?:[^"\\\n]|\\.)*+"? | \b\d\w*+(?:'\w+)+ | '(?:[^'\\\n]|\\.){1,10}'""",
    re.DOTALL | re.VERBOSE,
)
_ENCODED = re.compile(r"""(["'])0((?:[0-9a-f]{2})*)\1|"1\d+\"""")
_NUMBER_RUN = re.compile(r"(?<=[{,])(?:\s*+-?\d[\w.+-]*+\s*+,){32,}+")
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*)", re.DOTALL)
_DEFINE = re.compile(r"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_ONE_NAME = re.compile(r"(!?)\s*(?:defined\b)?[\s(]*([A-Za-z_]\w*)[\s)]*")
_LONGEST_STRING = 200


@dataclass(slots=True, eq=False)
class Macro:
    name: str
    # None for an object-like macro. A variadic one ends with a name followed by "...".
    parameters: tuple[str, ...] | None
    body: str
    line: int
    # Under an `#if`, so that another build may define it otherwise or not at all.
    conditional: bool
    undefined_at: int | None = None


@dataclass(slots=True)
class Unit:
    """One file, reduced to what depends on no other file."""

    # Keeps the file's line numbers, and those `#if` groups that hold whole statements.
    code: str = ""
    macros: dict[str, list[Macro]] = field(default_factory=dict)
    includes: list[tuple[int, str]] = field(default_factory=list)
    # (line, code) of each `#if` arm that cannot be parsed beside the first.
    dropped: list[tuple[int, str]] = field(default_factory=list)


def quote(content: str, mark: str = '"') -> str:
    if len(content) > _LONGEST_STRING:
        return f'"1{zlib.crc32(content.encode(errors="replace"))}"'
    return f"{mark}0{content.encode(errors='replace').hex()}{mark}"


def unquote(literal: str) -> str | None:
    """The content of a string or character, with its escapes as written. None if it was too long to keep."""
    match = _ENCODED.search(literal)
    return bytes.fromhex(match[2]).decode(errors="replace") if match and match[1] else None


def readable(code: str) -> str:
    """The code with its strings and characters decoded, as reports show it."""
    return _ENCODED.sub(
        lambda match: f"{match[1]}{unquote(match[0])}{match[1]}" if match[1] else '"..."', code
    )


def compilable(code: str) -> str:
    """Like `readable`, but with the quotes escaped that `#argument` in a macro has put inside a string."""

    def literal(match: re.Match[str]) -> str:
        spelt = readable(match[0])
        inside = re.sub(r'(\\.)|"', lambda found: found[1] or '\\"', spelt[1:-1])
        return f'"{inside}"' if spelt[0] == '"' else spelt

    return _ENCODED.sub(literal, code)


def condition_of(encoded: str) -> str:
    """`NAME` or `!NAME` for a kept `#if` that tests one macro, and otherwise empty."""
    return bytes.fromhex(encoded[4:]).decode() if re.fullmatch(r"0x00([0-9a-f]{2})*", encoded) else ""


def _lexeme(match: re.Match[str]) -> str:
    found = match[0]
    breaks = "\\\n" * found.count("\n")
    if found[0] == "/":
        return " " + breaks
    if found[0] in "\"'":
        return quote(found[1:-1], found[0]) + breaks
    return found.replace("'", "") if found[0].isdigit() else f'"1{len(found)}"{breaks}'


def masked(source: str) -> Rewritten:
    """The text without comments, with its strings encoded and its long tables of numbers cut short."""
    code = Rewritten(source.replace("\f", " ").replace("\x01", " ")).sub(_LEXEME, _lexeme)
    return code.sub(_NUMBER_RUN, lambda run: "0," + "\n" * run[0].count("\n"))


def digest(source: str) -> Unit:
    code = masked(source).text
    refuse_deep_nesting(code)
    return _Directives(code.split("\n")).unit


def traced(whole: Rewritten, code: str, line: int) -> Rewritten:
    """The way from a file's text to its unit's code, or to a dropped arm that starts on a later line.

    `whole` is the masked file. Only directives and line continuations differ between its rows and the code's.
    """
    rows = code.split("\n")
    rest = whole.text.split("\n", line - 1)[-1]
    start = len(whole.text) - len(rest)
    edits = [(0, start, "")]
    for old, new in zip(rest.split("\n", len(rows)), rows, strict=False):
        if old != new:
            kept = len(new) if old.startswith(new) else 0
            edits.append((start + kept, start + len(old), new[kept:]))
        start += len(old) + 1
    return copy(whole).replace([*edits, (start - 1, len(whole.text), "")])


@dataclass(slots=True)
class _Arm:
    row: int
    condition: str


class _Directives:
    """Takes the directives out of a file's rows.

    An `#if` whose arms hold whole statements stays in the code, so that every arm is parsed. Where an arm
    holds part of a statement, only the first stays, and the others go to `Unit.dropped`.
    """

    def __init__(self, rows: list[str]) -> None:
        self.rows, self.unit = rows, Unit()
        self.kept: dict[int, str] = {}
        self.groups: list[list[_Arm]] = []
        row = 0
        while row < len(rows):
            first = row
            if rows[row].lstrip().startswith("#"):
                while rows[row].rstrip().endswith("\\") and row + 1 < len(rows):
                    row += 1
                whole = " ".join(each.rstrip().removesuffix("\\") for each in rows[first : row + 1])
                rows[first : row + 1] = [""] * (row + 1 - first)
                if match := _DIRECTIVE.match(whole):
                    self._directive(first, match[1], match[2].strip())
            elif rows[row].endswith("\\"):
                rows[row] = rows[row][:-1]
            row += 1
        for row, directive in self.kept.items():
            rows[row] = directive
        self.unit.code = "\n".join(rows)

    def _directive(self, row: int, word: str, rest: str) -> None:
        if word in ("if", "ifdef", "ifndef"):
            self.groups.append([_Arm(row, "!" * (word == "ifndef") + rest)])
            if len(self.groups) > MOST_NESTING // 10:
                raise SourceError(f"#if is nested more than {MOST_NESTING // 10} deep")
        elif word.startswith("el") and self.groups:
            self.groups[-1].append(_Arm(row, "else" if word == "else" else "?" + rest))
        elif word == "endif" and self.groups:
            self._close(self.groups.pop(), row)
        elif any(group[-1].condition == "0" for group in self.groups):
            return
        elif word == "define" and (match := _DEFINE.match(rest)):
            self._define(row, match[1], match[2], match[3].strip())
        elif word == "undef":
            for macro in reversed(self.unit.macros.get(rest, ())):
                if macro.undefined_at:
                    break
                macro.undefined_at = row + 1
        elif word in ("include", "import") and rest:
            self.unit.includes.append((row + 1, (unquote(rest) or rest.strip("<> ")).replace("\\", "/")))

    def _define(self, row: int, name: str, parameters: str | None, body: str) -> None:
        if self.groups and body in ("", "1") and not self.unit.macros:
            arm = self.groups[-1][0]
            tested = _ONE_NAME.fullmatch(arm.condition)
            if tested and tested.groups() == ("!", name) and re.search(r"_H|_INC|_CUH|^_", name.upper()):
                arm.condition = "1"  # An include guard.
        names = None if parameters is None else tuple(filter(None, re.sub(r"\s", "", parameters).split(",")))
        conditional = any(group[-1].condition != "1" for group in self.groups)
        self.unit.macros.setdefault(name, []).append(Macro(name, names, body, row + 1, conditional))

    def _close(self, arms: list[_Arm], end: int) -> None:
        spans = list(zip(arms, [*(arm.row for arm in arms[1:]), end], strict=True))
        never = spans[1:] if arms[0].condition == "1" else [s for s in spans if s[0].condition == "0"]
        for arm, stop in never:
            self._blank(arm.row, stop)
        spans = [span for span in spans if span not in never]
        bodies = ["\n".join(self.rows[arm.row : stop]).strip() for arm, stop in spans]
        if not any(bodies) or (never and len(spans) == 1) or arms[0].condition == "1":
            return
        before, after = self._nearest(arms[0].row, -1)[-1:], self._nearest(end, 1)
        balanced = all(
            body.count("{") == body.count("}") and body.count("(") == body.count(")") for body in bodies
        )
        continued = any(re.match(r"else\b|catch\b|[,.<:]", each) for each in (*bodies, after))
        if balanced and not continued and before in ";{}:" and all(body[-1:] in ";}:" for body in bodies):
            for index, (arm, _) in enumerate(spans):
                name = _ONE_NAME.fullmatch(arm.condition)
                test = "0x00" + ("".join(name.groups()).encode().hex() if name else "")
                self.kept[arm.row] = (
                    f"#if {test}" if not index else "#else" if arm.condition == "else" else "#elif 1"
                )
            self.kept[end] = "#endif"
        elif not (
            balanced and before in ";{}," and all(b[-1:] in ",;})" for b in bodies) and after[:1] != "{"
        ):
            for arm, stop in [span for span, body in zip(spans, bodies, strict=True) if body][1:]:
                self.unit.dropped.append((arm.row + 1, "\n".join(self.rows[arm.row : stop])))
                self._blank(arm.row, stop)

    def _nearest(self, row: int, step: int) -> str:
        """The closest code before or after a row. Far enough away, it is taken to be a whole statement."""
        rows = range(row, max(-1, min(len(self.rows), row + 200 * step)), step)
        return next((code for each in rows if (code := self.rows[each].strip())), "")

    def _blank(self, start: int, stop: int) -> None:
        for row in range(start, stop):
            self.rows[row] = ""
            self.kept.pop(row, None)
