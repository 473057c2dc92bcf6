"""Python source, read with the interpreter's own parser.

`definitions.py` says what a file defines and `guards.py` what a guard is. Reachability's lowering goes by
the same two modules, so whatever it prints can be cited and mutated.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType

from livepath_audit.syntax.model import Call, Definition, Files, Guard, Ids, ParsedFile, Rewrite, Span, Target
from livepath_audit.syntax.python import review_tree
from livepath_audit.syntax.python.definitions import Named, ScopeNode, is_in_body, name_scopes, variables
from livepath_audit.syntax.python.edits import Editor, excerpt_of
from livepath_audit.syntax.python.guards import candidates
from livepath_audit.syntax.python.nodes import flattened, has_docstring
from livepath_audit.syntax.python.parsing import Parsed, declared_encoding, parse_quietly, parse_text
from livepath_audit.syntax.python.stand_ins import Source
from livepath_audit.syntax.python.targets import Targets
from livepath_audit.syntax.rewrites import Answers, Excerpt, together
from livepath_audit.syntax.tree import Function, Idioms


class File(ParsedFile):
    COMMENTS_AND_STRINGS = (
        r"(?P<comment>#[^\n]*)|(?P<q>\"\"\"|''')(?:\\.|.)*?(?:(?P=q)|\Z)"
        r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
    )
    IDIOMS = Idioms(is_compiled=False, assertions_raise=True, has_fixtures=True, is_finite="math.isfinite")
    TEXT_PREFERS_EVIDENT_GUARDS = False
    _answers: Answers = MappingProxyType({})

    @property
    def encoding(self) -> str:
        return declared_encoding(self.data)

    @property
    def module_path(self) -> tuple[str, ...]:
        return tuple(re.split(r"[/.]", self.path.rpartition(".")[0].removesuffix("/__init__")))

    def in_project(self, project: Files) -> ParsedFile:
        return self

    @cached_property
    def parsed(self) -> Parsed:
        return parse_text(self.text)

    @cached_property
    def _ids(self) -> Ids:
        return Ids(self.path)

    @cached_property
    def scopes(self) -> dict[ScopeNode, Named]:
        """The id and name of each function, class and lambda."""
        return name_scopes(self.parsed.tree, self.text, self._ids)

    @cached_property
    def definitions(self) -> Sequence[Definition]:
        found = [
            Definition(
                named.id, named.name, "type" if type(node) is ast.ClassDef else "function", self._span(node)
            )
            for node, named in self.scopes.items()
        ]
        found += [
            Definition(self._ids.definition(name), name, kind, self.parsed.span(statement))
            for name, kind, statement in variables(self.parsed.tree, self.scopes)
        ]
        return sorted(found, key=lambda each: _order(each.span))

    def _span(self, node: ScopeNode) -> Span:
        if isinstance(node, ast.Lambda) or not node.decorator_list:
            return self.parsed.span(node)
        span = self.parsed.span(node.decorator_list[0], node)
        start = self.source.rfind(b"@", 0, span.start)
        return replace(span, start=start, line=span.line - self.source.count(b"\n", start, span.start))

    def _walk(self) -> Iterator[tuple[ast.AST, str]]:
        """Every node, with the id of the innermost function around it."""
        pending: list[tuple[ast.AST, str]] = [(self.parsed.tree, self.path)]
        while pending:
            node, owner = pending.pop()
            yield node, owner
            inner = owner
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                inner = self.scopes[node].id
            pending += [
                (each, inner if is_in_body(each, node) else owner) for each in ast.iter_child_nodes(node)
            ]

    @cached_property
    def calls(self) -> Sequence[Call]:
        found: list[tuple[Span, Span, str, ast.expr]] = []
        span = self.parsed.span
        for node, owner in self._walk():
            if isinstance(node, ast.Call):
                if not self.parsed.rewrites or self._is_written(node):
                    found.append((span(node), span(node.func), owner, node))
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                named = (each for each in node.decorator_list if isinstance(each, ast.Name | ast.Attribute))
                found += [(span(each), span(each), owner, each) for each in named]
        return [
            Call(self._ids.call(owner), owner, self.code(callee), whole, callee.end_line, node)
            for whole, callee, owner, node in sorted(found, key=lambda each: _order(each[0]))
        ]

    def _is_written(self, call: ast.Call) -> bool:
        """False for the calls of `str` by which an f-string was rewritten for the parser."""
        is_str = isinstance(call.func, ast.Name) and call.func.id == "str"
        return not is_str or self.code(self.parsed.span(call.func)) == "str"

    @cached_property
    def guards(self) -> Sequence[Guard]:
        found = [
            (self.parsed.span(each.first, each.last), owner, each)
            for node, owner in self._walk()
            for each in candidates(node)
        ]
        return [
            Guard(self._ids.guard(owner), owner, each.kind, span, each.is_evident, each)
            for span, owner, each in sorted(found, key=lambda each: _order(each[0]))
        ]

    @cached_property
    def _tree(self) -> Source:
        return Source(self.parsed, self.source)

    def delete_calls(self, calls: Sequence[Call]) -> list[Rewrite]:
        editor = Editor(self._tree, self._answers)
        return together([editor.delete_call(call.node) for call in calls])

    def disable_guards(self, guards: Sequence[Guard]) -> list[Rewrite]:
        editor = Editor(self._tree, self._answers)
        return together([editor.disable_guard(guard.node) for guard in guards])

    def knowing(self, answers: Answers) -> ParsedFile:
        file = copy(self)
        file._answers = answers
        return file

    def targets(self) -> Iterable[Target]:
        return Targets(self._tree, self.lines).within(self.parsed.tree)

    def excerpt(self, mutant: ParsedFile) -> Excerpt | None:
        return excerpt_of(self.parsed.tree, self.lines, mutant.lines)

    def functions(self, in_tests: bool) -> list[Function]:
        return review_tree.functions(self.parsed.tree, self.text, in_tests)

    @classmethod
    def normalize(cls, code: str) -> tuple[str, ...]:
        """Docstrings count as comments. Code that does not parse alone is compared line by line."""
        try:
            tree = _parse_fragment(code)
            for node in ast.walk(tree):
                if has_docstring(node):
                    del vars(node)["body"][0]
            return tuple(filter(str.strip, ast.unparse(tree).split("\n")))
        except (SyntaxError, ValueError, RecursionError):
            return tuple(line.rstrip() for line in code.split("\n") if line.strip()[:1] not in ("", "#"))

    def canonical(self, definition: Definition | None) -> Iterable[str]:
        node = self._nodes.get(definition.id) if definition else self.parsed.tree
        # The rewrite for an older parser drops some code, such as type parameters.
        return super().canonical(definition) if node is None or self.parsed.rewrites else flattened(node)

    @cached_property
    def _nodes(self) -> dict[str, ScopeNode]:
        return {named.id: node for node, named in self.scopes.items()}


def _order(span: Span) -> tuple[int, int]:
    return span.start, -span.end


def _parse_fragment(code: str) -> ast.Module:
    if not code.startswith((" ", "\t")):
        return parse_quietly(code)
    # A method cannot be dedented if it holds a string that starts at the margin.
    tree = parse_quietly(f"if True:\n{code}")
    if isinstance(wrapper := tree.body[0], ast.If) and not wrapper.orelse:
        tree.body[:1] = wrapper.body
    return tree
