"""Expanding the project's own macros, for no build in particular.

Where `#if` arms define a macro in several ways, the fullest definition is expanded, and the names in the
others are reported as mentions.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from livepath_audit.errors import SourceError
from livepath_audit.project.text import decode
from livepath_audit.syntax.cpp.conventions import NEVER_EXPANDED
from livepath_audit.syntax.cpp.includes import Includes, is_header
from livepath_audit.syntax.cpp.offsets import Rewritten
from livepath_audit.syntax.cpp.source import Macro, Unit, digest, quote
from livepath_audit.syntax.model import Files
from livepath_audit.syntax.native.nodes import WORD

_OPENING = re.compile(r"(?:\s|\x01\d+\x01)*\(")
_PUNCTUATION = re.compile(r"[(),]")
# Follows a line break inside an expansion, and holds the source line that comes next.
_LINE_MARK = re.compile(r"\x01(\d+)\x01")
_BODY_TOKEN = re.compile(r"\s*##\s*|#\s*\w+|\w+|\s+|.", re.DOTALL)
_FIRST_USE = re.compile(r"(?:\s|#.*)*+(\w+)\s*\(")
_LAST_WORD = re.compile(r"\b[A-Za-z_]\w*$")
_LITERAL = re.compile(r"(?:[\s()+-]|\d[\w.]*+|true|false|NULL|nullptr|\"\w*\")++")
# Growth allowed to one use of a macro, and to a file beyond 20 times its size. Past it, names are mentions.
_MOST_GROWTH = 400_000
_MOST_DEPTH = 100


class _TooLarge(Exception):
    pass


@dataclass(slots=True)
class Expanded:
    """A unit's code with its macros expanded."""

    code: Rewritten
    # The source line of each row of `code`.
    lines: list[int]
    # The macros used on each line, and the lines as they were before.
    uses: dict[int, list[str]] = field(default_factory=dict)
    original: list[str] = field(default_factory=list)
    # (line, names) that a definition which was not expanded would have put there.
    mentions: list[tuple[int, frozenset[str]]] = field(default_factory=list)
    # The other names that a build may give to a name, as `#define parse lib_parse` under an `#if` does.
    renamed: dict[str, list[str]] = field(default_factory=dict)


def unexpanded(code: str) -> Expanded:
    return Expanded(Rewritten(code), list(range(1, code.count("\n") + 2)))


def split_arguments(code: str, opening: int) -> tuple[list[str], int] | None:
    """The arguments in the parentheses that open at `opening`, and the offset after them."""
    depth, start, arguments = 0, opening + 1, []
    for mark in _PUNCTUATION.finditer(code, opening):
        depth += {"(": 1, ")": -1, ",": 0}[mark[0]]
        if depth == 0 or (depth == 1 and mark[0] == ","):
            arguments.append(code[start : mark.start()])
            start = mark.end()
            if depth == 0:
                return arguments, start
    return None


class MacroTable:
    """Which files define each macro."""

    def __init__(self, units: Mapping[str, Unit], includes: Includes, project: Files | None) -> None:
        self.units, self.includes, self.project = units, includes, project
        self.defined_in: dict[str, list[str]] = defaultdict(list)
        for path, unit in units.items():
            for name in unit.macros:
                if not NEVER_EXPANDED.fullmatch(name):
                    self.defined_in[name].append(path)
        self._names: dict[Macro, frozenset[str]] = {}

    def names_in(self, macro: Macro) -> frozenset[str]:
        """Every name that a macro could expand to, in any build."""
        if macro not in self._names:
            names, pending = set[str](), [macro]
            while pending:
                current = pending.pop()
                for name in set(WORD.findall(current.body)) - names - set(current.parameters or ()):
                    names.add(name)
                    pending += (
                        m for path in self.defined_in.get(name, ()) for m in self.units[path].macros[name]
                    )
            self._names[macro] = frozenset(names)
        return self._names[macro]

    def expand(self, path: str) -> Expanded:
        return _Expansion(self, path).run()


class _Expansion:
    """Expands one file by substitution and rescanning, as a preprocessor does, within a limit on growth."""

    def __init__(self, table: MacroTable, path: str) -> None:
        self.table, self.path, self.unit = table, path, table.units[path]
        self.result = Expanded(Rewritten(self.unit.code), [], original=self.unit.code.split("\n"))
        self.line = 1
        self.allowance = _MOST_GROWTH * 10 + 20 * len(self.unit.code)
        self.floor = 0
        self.counter = 0
        self.included: dict[str, list[Macro]] = {}

    def run(self) -> Expanded:
        code, known = self.result.code.replace(self._fragments()).text, self.table.defined_in
        edits, done, counted = [], 0, 0
        for word in WORD.finditer(code):
            if word[0] not in known or word.start() < done:
                continue
            self.line += code.count("\n", counted, word.start())
            counted = word.start()
            self.floor = max(0, self.allowance - _MOST_GROWTH)
            try:
                replaced = self._use(code, word.start(), word.end(), frozenset(), outermost=True)
            except _TooLarge:
                self._mention(self._definitions(word[0]))
                continue
            if replaced:
                expansion, end = replaced
                self.result.uses.setdefault(self.line, []).append(word[0])
                breaks = code.count("\n", word.start(), end)
                ending = f"\n\x01{self.line + breaks}\x01" if breaks else ""
                edits.append((word.start(), end, f" {expansion} {ending}"))
                done = end
        line = 0
        for row in Rewritten(code).replace(edits).text.split("\n"):
            mark = _LINE_MARK.match(row) if row[:1] == "\x01" else None
            line = int(mark[1]) if mark else line + 1
            self.result.lines.append(line)
        self.result.code.replace((start, end, _LINE_MARK.sub("", new)) for start, end, new in edits)
        return self.result

    def _fragments(self) -> Iterator[tuple[int, int, str]]:
        """Edits that paste in what is included but cannot stand alone, such as an X macro's list."""
        table = self.table
        starts = list(accumulate((len(row) + 1 for row in self.result.original), initial=0))
        for line, name in self.unit.includes:
            for path in table.includes.resolve(self.path, name)[:1]:
                pasted = ""
                if path in table.units:
                    pasted = table.units[path].code if self._is_list(table.units[path]) else ""
                elif table.project and "." in name and not is_header(path):
                    with suppress(SourceError):
                        pasted = digest(decode(table.project.read_bytes(path))).code
                if pasted:
                    yield starts[line - 1], starts[line] - 1, re.sub(r"(?m)^#.*|\n", " ", pasted)

    def _is_list(self, included: Unit) -> bool:
        first = _FIRST_USE.match(included.code)
        return bool(first and first[1] in self.unit.macros and "{" not in included.code)

    def _definitions(self, name: str) -> list[Macro]:
        """The definitions that may be in force on the current line."""
        own = self.unit.macros.get(name, ())
        live = [m for m in own if _is_live(m, self.line)]
        if name not in self.included:
            others = [path for path in self.table.defined_in[name] if path != self.path]
            paths = [path for path in others if self.table.includes.sees(self.path, path)]
            lent = [] if paths or own else self._lent_by_includers(name, others)
            if not paths and not own and not lent and name.isupper() and is_header(self.path):
                paths = others  # A header may count on its includer for them.
            offered = (m for path in paths for m in self.table.units[path].macros[name])
            self.included[name] = lent + [m for m in offered if m.conditional or not m.undefined_at]
        return live[-1:] if live and not live[-1].conditional else live + self.included[name]

    def _lent_by_includers(self, name: str, definers: list[str]) -> list[Macro]:
        """The definitions in force where this file is included. A list is expanded there instead."""
        found: list[Macro] = []
        for path in definers if "{" in self.unit.code else ():
            for line in self.table.includes.lines.get((path, self.path), ()):
                found += (m for m in self.table.units[path].macros[name] if _is_live(m, line))
        return list(dict.fromkeys(found))

    def _mention(self, macros: list[Macro]) -> None:
        for macro in macros:
            if names := self.table.names_in(macro):
                self.result.mentions.append((self.line, names))

    def _choose(self, name: str) -> Macro | None:
        """The definition to expand, or None to leave the name alone. The others become mentions."""
        macros = self._definitions(name)
        if len(macros) == 1 and not macros[0].conditional:
            return macros[0]
        if not macros:
            return None
        fullest = max(macros, key=lambda m: (sum(p in m.body for p in m.parameters or ()), len(m.body)))
        # Another build may give a constant another value, or have a real function of that name.
        if _LITERAL.fullmatch(fullest.body) or (not name.isupper() and re.search(r"(?<!\w)[a-z]", name)):
            self._mention(macros)
            self.result.renamed[name] = [m.body for m in macros if m.body.isidentifier() and not m.parameters]
            return None
        self._mention([macro for macro in macros if macro.body != fullest.body])
        if fullest.parameters is not None and all(macro.conditional for macro in macros):
            self.result.mentions.append((self.line, frozenset({name})))
        return fullest

    def _use(
        self, code: str, start: int, end: int, hidden: frozenset[str], outermost: bool = False
    ) -> tuple[str, int] | None:
        """The expansion of the macro named at `start`, and the offset after its use."""
        name, result = code[start:end], None
        prefix = ""
        while name not in hidden and name in self.table.defined_in and (macro := self._choose(name)):
            arguments: list[str] = []
            if macro.parameters is not None:
                opening = _OPENING.match(code, end)
                if not opening:
                    break
                if not (split := split_arguments(code, opening.end() - 1)):
                    self.allowance = 0
                    raise _TooLarge
                arguments, end = split
                if outermost:
                    arguments = _marked(arguments, self.line + code.count("\n", start, opening.end()))
            expansion = prefix + self._rescan(self._substitute(macro, arguments, hidden), hidden | {name})
            result, hidden = (expansion, end), hidden | {name}
            # The expansion may end in the name of a macro whose arguments follow in the source.
            tail = _LAST_WORD.search(expansion.rstrip()[-200:]) if _OPENING.match(code, end) else None
            if not tail:
                break
            name, prefix = tail[0], expansion.rstrip()[: -len(tail[0])]
        return result

    def _rescan(self, code: str, hidden: frozenset[str]) -> str:
        self.allowance -= len(code) + 20
        if self.allowance < self.floor or len(hidden) > _MOST_DEPTH:
            raise _TooLarge
        pieces, done = [], 0
        for word in WORD.finditer(code):
            if word.start() < done:
                continue
            if word[0] in ("__LINE__", "__COUNTER__"):
                self.counter += 1
                pieces += [code[done : word.start()], str(self.line if "LINE" in word[0] else self.counter)]
                done = word.end()
            elif word[0] in self.table.defined_in and (used := self._use(code, *word.span(), hidden)):
                pieces += [code[done : word.start()], used[0]]
                done = used[1]
        return "".join([*pieces, code[done:]])

    def _substitute(self, macro: Macro, arguments: list[str], hidden: frozenset[str]) -> str:
        if macro.parameters is None and "##" not in macro.body:
            return macro.body
        given = {}
        for index, name in enumerate(macro.parameters or ()):
            rest = arguments[index:] if name.endswith("...") else arguments[index : index + 1]
            given[name.removesuffix("...") or "__VA_ARGS__"] = ",".join(rest).strip(" \t")
        body = macro.body
        if "__VA_OPT__" in body:
            kept = r"\1" if given.get("__VA_ARGS__") else ""
            body = re.sub(r"__VA_OPT__\s*\(((?:[^()]|\([^()]*\))*)\)", kept, body)
        tokens, expanded = _BODY_TOKEN.findall(body), dict[str, str]()
        pieces: list[str] = []
        for index, token in enumerate(tokens):
            if "##" in token:
                continue
            if token[0] == "#" and (name := token[1:].strip()) in given:
                pieces.append(quote(_unmarked(given[name])))
            elif token not in given:
                pieces.append(token)
            elif any("##" in each for each in tokens[max(0, index - 1) : index + 2]):
                if not given[token] and pieces[-1:] == [","]:
                    pieces.pop()
                pieces.append(_unmarked(given[token]))
            else:
                if token not in expanded:
                    expanded[token] = self._rescan(given[token], hidden)
                pieces.append(expanded[token])
        if sum(map(len, pieces)) > _MOST_GROWTH:
            raise _TooLarge
        return re.sub(r",\s*\)", ")", "".join(pieces)) if given.get("__VA_ARGS__") == "" else "".join(pieces)


def _is_live(macro: Macro, line: int) -> bool:
    return macro.line <= line <= (macro.undefined_at or line)


def _marked(arguments: list[str], line: int) -> list[str]:
    marked = []
    for argument in arguments:
        first, *rows = argument.split("\n")
        marked.append(first + "".join(f"\n\x01{line + n}\x01{row}" for n, row in enumerate(rows, 1)))
        line += len(rows)
    return marked


def _unmarked(code: str) -> str:
    return " ".join(_LINE_MARK.sub("", code).split())
