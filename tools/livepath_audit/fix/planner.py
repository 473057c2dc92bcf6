"""Decides which of the dead code in one analysis can go, and removes it from a draft.

Each dead function, class or file is a piece. A piece stays if any code that stays calls it or names it, and
then so does all that it needs. A test goes if everything that it tests goes.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property

from livepath_audit.analysis.dead_code import Unit
from livepath_audit.analysis.facts import Edge, Node, Stage, owner
from livepath_audit.check.anchors import citations
from livepath_audit.check.part import Context
from livepath_audit.errors import SourceError, UsageError
from livepath_audit.fix.draft import WORD, Draft
from livepath_audit.fix.go import GoRemover
from livepath_audit.fix.javascript import JavaScriptRemover
from livepath_audit.fix.native import NativeRemover
from livepath_audit.fix.pieces import Going, Obstacle, Piece, Remover
from livepath_audit.fix.python import PythonRemover
from livepath_audit.project.roles import Role
from livepath_audit.syntax.model import Definition
from livepath_audit.syntax.names import ends_with, last_part, name_parts, split_file
from livepath_audit.syntax.registry import GO, JAVASCRIPT, PYTHON, language_of

_CONSTRUCTOR = re.compile(r"__init__|__post_init__|new|default|constructor")
# Such a test may run live code that the call graph does not show.
_RUNS_A_PROGRAM = re.compile(
    r"\b(subprocess|system|popen|runpy|Command|CliRunner|client|spawn\w*|exec(?:File|Sync|a)\w*|fetch)\b"
)


class Planner:
    def __init__(self, draft: Draft, context: Context) -> None:
        self._draft, self._context = draft, context
        self._analysis, self._dead = context.analysis, context.reporter.dead
        self._python, self._native = PythonRemover(draft, self._dead), NativeRemover(draft, self._dead)
        self._javascript, self._go = JavaScriptRemover(draft), GoRemover(draft)
        # The dead code that is neither owed nor waived.
        self.units = context.reporter.units
        self._pieces: dict[tuple[str, str], Piece] = {}

    def is_test_only(self, unit: Unit) -> bool:
        return unit.node is not None and self._analysis.stage(unit.node) is Stage.TEST_ONLY

    def find(self, symbol: str) -> list[Unit]:
        """The dead code that a function's, class's or file's name means."""
        file, name = split_file(symbol)
        file = (file or "").replace("\\", "/").removeprefix("./")
        if own := [each for each in self.units if each.path == symbol.removeprefix("./")]:
            return own
        wanted, found = name_parts(name), defaultdict(list)
        known: list[Unit | Node] = [*self.units, *filter(self._dead.is_live, self._analysis.symbols)]
        for each in known:
            parts = name_parts(each.name)
            length = next((n for n in range(len(parts), 0, -1) if ends_with(parts[:n], wanted)), 0)
            if length and file in ("", each.path):
                found[parts[:length]].append(each)
        found = defaultdict(list, {wanted: found[wanted]}) if wanted in found else found
        if len(found) > 1:
            raise UsageError(f"{symbol!r} is ambiguous: {', '.join('.'.join(e) for e in sorted(found)[:8])}")
        units = [each for own in found.values() for each in own if isinstance(each, Unit)]
        if found and not units:
            raise UsageError(f"{symbol} is not dead: production reaches it, as `audit why {symbol}` shows")
        if not units:
            raise UsageError(f"{symbol!r} names no dead code, or only code that is owed or waived")
        return units

    def with_callees(self, units: list[Unit]) -> list[Unit]:
        reached = self._dead.reached_from(each.node for each in units if each.node)
        return [each for each in self.units if each in units or each.node in reached]

    def clusters(self, units: Collection[Unit]) -> list[list[Unit]]:
        """The units, grouped as the report groups them."""
        findings = (each for each in self._context.report.findings if each.members)
        number = {name: at for at, each in enumerate(findings) for name in each.members}
        groups = defaultdict(list)
        for unit in units:
            groups[number.get(unit.name, -1)].append(unit)
        return [groups[at] for at in sorted(groups)]

    def choose(self, units: list[Unit], named: Collection[str]) -> tuple[list[Piece], dict[Piece, str]]:
        """The pieces that can go together, with their tests, and the reason for each that must stay."""
        pieces, kept = self._pieces_of(units), dict[Piece, str]()
        while True:
            chosen = [each for each in pieces if each not in kept]
            tests = [each for each in self._tests_of(chosen) if each not in kept]
            going = Going([*chosen, *tests])
            held = {}
            for piece in (*chosen, *tests):
                if not any(_is_inside(piece, other) for other in going.by_path[piece.path]):
                    is_named = piece.name in named or any(each.name in named for each in piece.nodes)
                    obstacles = (e for e in self._obstacles(piece, going) if not (e.is_doubt and is_named))
                    if obstacle := _firmest(obstacles):
                        held[piece] = obstacle.reason + "; name it to remove it" * obstacle.is_doubt
            if not held:
                outermost = [
                    e for e in (*chosen, *tests) if not any(_is_inside(e, o) for o in going.by_path[e.path])
                ]
                wanted = {(each.path, each.name) for each in units}
                return outermost, {e: why for e, why in kept.items() if (e.path, e.name) in wanted}
            kept |= held
            for piece in (each for each in held if self._is_whole_or_nothing(each)):
                kept |= {
                    e: f"it is in {piece.name}, and {held[piece]}" for e in chosen if _is_inside(e, piece)
                }

    def remove(self, pieces: list[Piece]) -> Draft:
        draft = self._draft.copy()
        for remover in (self._python, self._native, self._javascript, self._go):
            remover.remove([each for each in pieces if self._remover(each) is remover], draft)
        return draft

    def _remover(self, piece: Piece) -> Remover:
        if (language := language_of(piece.path)) is PYTHON:
            return self._python
        return self._javascript if language is JAVASCRIPT else self._go if language is GO else self._native

    def _is_whole_or_nothing(self, piece: Piece) -> bool:
        """A class that stays although production never builds it is not stripped of its methods."""
        if not piece.definitions or piece.definitions[0].kind != "type":
            return False
        is_unbuilt = any(last_part(each.name) == "__init__" for each in piece.nodes)
        return is_unbuilt or self._dead.dead_class_at(piece.path, piece.end_line) is not None

    def _definitions(self, path: str) -> list[Definition]:
        with suppress(SourceError):
            return list(self._draft.parsed(path).definitions)
        return []

    def _piece(self, name: str, path: str, line: int, kind: str) -> Piece | None:
        """The definition around a line. In Python, all those of one name in one scope are one piece."""
        definitions = [each for each in self._definitions(path) if each.kind == kind and each.has_body]
        around = [e for e in definitions if e.span.holds_line(line) and not last_part(e.name).startswith("<")]
        own = [e for e in around if name_parts(e.name)[-1:] == name_parts(name)[-1:]]
        if not (own := own or (around if kind == "function" and path not in self._dead.functions else [])):
            return None
        group = [own[-1]]
        if language_of(path) is PYTHON:
            group = [each for each in definitions if each.name == own[-1].name]
        if (path, group[0].id) not in self._pieces:
            spans = [each.span for each in group]
            nodes = [n for n in self._functions[path] if any(s.holds_line(n.line) for s in spans)]
            self._pieces[path, group[0].id] = Piece(
                name, path, spans[0].line, spans[-1].end_line, group, nodes
            )
        return self._pieces[path, group[0].id]

    @cached_property
    def _functions(self) -> dict[str, list[Node]]:
        nodes = defaultdict(list)
        for node in dict.fromkeys([*self._analysis.facts.nodes, *self._test_roots]):
            # A test of C++ or Rust is only a junction.
            is_test = node.kind == "junction" and node in self._test_roots
            if (node.kind == "function" or is_test) and not node.copy_of:
                nodes[node.path].append(node)
        return nodes

    @cached_property
    def _test_roots(self) -> dict[Node, None]:
        return dict.fromkeys(each.node for each in self._analysis.facts.roots if each.role is Role.TEST)

    def _pieces_of(self, units: list[Unit]) -> list[Piece]:
        chosen = {each.node for each in units}
        staying = {each.node for each in self._dead.units} - chosen
        pieces: dict[Piece | None, None] = {}
        for unit in units:
            if unit.kind == "file":
                piece = Piece(unit.name, unit.path, 1, unit.end_line, [], [unit.node] if unit.node else [])
                pieces[self._pieces.setdefault((unit.path, ""), piece)] = None
                continue
            pieces[
                self._piece(unit.name, unit.path, unit.line, "type" if unit.kind == "class" else "function")
            ] = None
            if unit.node and unit.path in self._dead.surveys and "." in unit.local_name:
                outer = unit.local_name.partition(".")[0]
                if outer.startswith("_") or not self._context.project.is_library(unit.path):
                    name = unit.name.removesuffix(unit.local_name) + outer
                    pieces[self._piece(name, unit.path, unit.line, "type")] = None
        return [
            piece
            for piece in pieces
            if piece and not any(self._dead.is_live(node) or node in staying for node in piece.nodes)
        ]

    def _obstacles(self, piece: Piece, going: Going) -> Iterator[Obstacle]:
        if problem := self._draft.why_not_editable(piece.path):
            yield Obstacle(problem)
        is_api = any(each.public and each in self._symbols for each in piece.nodes[:1])
        if is_api and self._context.project.is_library(piece.path):
            yield Obstacle("it is public API")
        for node in piece.nodes:
            for edge in self._dead.edges_into.get(node, ()):
                caller = owner(edge.source)
                is_test = caller in self._test_roots and caller.kind != "module"
                is_call = (is_test or caller.kind not in ("type", "junction")) and not edge.doubt
                if is_call and not going.holds(caller.path, edge.line) and not self._is_runner(caller, node):
                    more = ", and tests other code too" if is_test else ""
                    yield Obstacle(f"{caller.path}:{edge.line} calls it{more}")
        if not any(each.kind == "junction" for each in piece.nodes):
            yield from self._remover(piece).obstacles(piece, going)
        for source, line in self._cited.get((piece.path, piece.word) if piece.definitions else ("", ""), ()):
            yield Obstacle(f"{source}:{line} cites it", is_doubt=True)

    def _is_runner(self, caller: Node, test: Node) -> bool:
        return test in self._test_roots and caller.kind == "module"

    @cached_property
    def _symbols(self) -> set[Node]:
        return set(self._analysis.symbols)

    @cached_property
    def _cited(self) -> dict[tuple[str, str], list[tuple[str, int]]]:
        places = defaultdict(list)
        for anchor, _ in citations(self._context):
            for path in self._context.library.resolver.candidates(anchor) if anchor.symbol else ():
                places[path, last_part(anchor.symbol)].append((anchor.source, anchor.line))
        return places

    def _tests_of(self, pieces: list[Piece]) -> list[Piece]:
        """The tests and test helpers that call these pieces and nothing else of the project's."""
        going = {node for piece in pieces for node in piece.nodes}
        if all(self._analysis.stage(node) is Stage.UNREACHED for node in going):
            return []
        classes = {name_parts(node.name)[:-1] for node in going}
        tests = []
        for piece, subjects in self._subjects.items():
            # Building the object whose method is tested is only set-up.
            others = (name_parts(each.name) for each in subjects - going)
            if subjects & going and all(
                parts[:-1] in classes and (_CONSTRUCTOR.fullmatch(parts[-1]) or parts[-2:-1] == parts[-1:])
                for parts in others
            ):
                tests.append(piece)
        return [*tests, *self._emptied_classes(tests)]

    def _emptied_classes(self, tests: list[Piece]) -> Iterator[Piece]:
        going = Going(tests)
        for path in (each for each in going.by_path if language_of(each) is PYTHON):
            definitions = self._definitions(path)
            for outer in (each for each in definitions if each.kind == "type" and "." not in each.name):
                own = [each for each in definitions if each.name.startswith(f"{outer.name}.test")]
                inherits_none = re.search(
                    r"class \w+(\((\w+\.)*\w*TestCase\))?:", self._draft.parsed(path).code(outer.span)
                )
                if own and inherits_none and all(going.holds(path, each.span.line) for each in own):
                    yield from filter(None, [self._piece(outer.name, path, outer.span.end_line, "type")])

    @cached_property
    def _subjects(self) -> dict[Piece, set[Node]]:
        """For each function of the tests that leads to dead code, the project's functions that it calls."""
        edges: dict[Node, list[Edge]] = defaultdict(list)
        for edge in self._analysis.facts.edges:
            source = owner(edge.source)
            edges[source.copy_of or source].append(edge)
        found: dict[Piece, set[Node]] = {}
        for test in (n for nodes in self._functions.values() for n in nodes if n not in self._symbols):
            subjects, seen = set(), [test]
            for node in seen:
                for edge in edges[node]:
                    target = edge.target.copy_of or edge.target
                    if target in self._symbols:
                        subjects.add(target)
                    elif target.kind not in ("type", "module") and target not in seen:
                        seen += [target] if self._is_called_by_name(node, target) else []
            if all(map(self._dead.is_live, subjects)):
                continue
            piece = self._piece(test.name, test.path, test.line, "function")
            if piece and piece.nodes:
                code = [self._code(piece), *(self._code(each) for each in seen if each.kind == "function")]
                if not any(map(_RUNS_A_PROGRAM.search, code)):
                    found[piece] = subjects | found.get(piece, set())
        return found

    def _is_called_by_name(self, caller: Node, helper: Node) -> bool:
        """A fixture that every test gets unasked says nothing of what this one tests."""
        if helper.kind != "function" or caller.kind != "function":
            return True
        return last_part(helper.name) in WORD.findall(self._code(caller))

    def _code(self, node: Node | Piece) -> str:
        return "\n".join(self._dead.lines(node.path)[node.line - 1 : node.end_line])


def _firmest(obstacles: Iterator[Obstacle]) -> Obstacle | None:
    """A doubt comes last, so that nobody is told to name what would stay all the same."""
    first = next(obstacles, None)
    return (
        next((each for each in obstacles if not each.is_doubt), first) if first and first.is_doubt else first
    )


def _is_inside(piece: Piece, other: Piece) -> bool:
    if piece is other or piece.path != other.path or not piece.definitions:
        return False
    start = piece.definitions[0].span.start
    return not other.definitions or any(e.span.start < start < e.span.end for e in other.definitions)
