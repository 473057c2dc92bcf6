"""The definitions, calls and guards of one Go file."""

import json
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property

from livepath_audit.errors import SourceError
from livepath_audit.syntax.go import guards, probes
from livepath_audit.syntax.go.grammar import (
    CASES,
    COMMENTS_AND_STRINGS,
    DECLARED,
    FUNCTIONS,
    callee_of,
    checked_source,
    imports_in,
    names_of,
    own_name,
    package_name,
    parse_code,
    usual_name,
)
from livepath_audit.syntax.go.platforms import is_for_another_platform
from livepath_audit.syntax.go.review_tree import read_functions
from livepath_audit.syntax.go.stubs import stubs
from livepath_audit.syntax.go.targets import GoTargets
from livepath_audit.syntax.go.templates import (
    GoTemplates,
    Signature,
    guessed_signatures,
    qualifier_for,
    signature_of,
)
from livepath_audit.syntax.model import (
    Call,
    Definition,
    DefinitionKind,
    Files,
    Guard,
    Instrumented,
    Span,
    Target,
)
from livepath_audit.syntax.native.file import LAMBDA, NativeFile, new_guard, per_project
from livepath_audit.syntax.native.insertions import Insertion, in_order, inserted
from livepath_audit.syntax.native.mutants import (
    NO_DEFAULT,
    CallSite,
    PlainTree,
    Templates,
    Tree,
    Variant,
    edit,
    may_leave,
    wrap,
)
from livepath_audit.syntax.native.nodes import (
    Syntax,
    arms_of,
    descendants,
    field,
    part,
    parts,
    text,
    walk,
)
from livepath_audit.syntax.registry import GO, language_of
from livepath_audit.syntax.tree import Function, Idioms

_TEMPLATES = GoTemplates()
_NAMED: dict[str, DefinitionKind] = {
    **dict.fromkeys(("type_spec", "type_alias"), "type"),
    **dict.fromkeys(("var_spec", "const_spec"), "variable"),
    **{"field_declaration": "field", "method_elem": "function"},
}
_MOST_SIGNATURES = 4


@per_project
def _declarations_of(project: Files) -> Callable[[str], list[tuple[str, Syntax]]]:
    """Looks up functions by name, with their files. A file is parsed once it holds a wanted word."""
    files = []
    for path in (each for each in project.files if language_of(each) is GO and "vendor/" not in each):
        with suppress(SourceError):
            files.append(File(path, project.read_bytes(path)))

    @cache
    def named(name: str) -> list[tuple[str, Syntax]]:
        found = []
        for file in (each for each in files if any(f"{name}{sign}".encode() in each.data for sign in "([")):
            with suppress(SourceError):
                found += file.declarations(name)
        return found

    return named


class File(NativeFile):
    COMMENTS_AND_STRINGS = COMMENTS_AND_STRINGS
    IDIOMS = Idioms(is_finite="!math.IsNaN")
    TARGETS = GoTargets

    @cached_property
    def root(self) -> Syntax:
        return parse_code(checked_source(self.data))

    @cached_property
    def _tree(self) -> PlainTree:
        return PlainTree(self.source)

    def _span(self, first: Syntax, last: Syntax | None = None) -> Span:
        return self.span_of(self._tree, first, last)

    def declarations(self, name: str) -> list[tuple[str, Syntax]]:
        found = descendants(self.root, (*DECLARED, "method_elem"))
        return [(self.path, each) for each in found if text(field(each, "name")) == name]

    def find_definitions(self) -> Iterator[Definition]:
        named = set()
        for node in walk(self.root, FUNCTIONS):
            if found := own_name(node):
                named.add(found[1])
                whole = node if node.type in DECLARED else _whole(found[1].parent or node)
                yield Definition("", found[0], "function", self._span(whole), bool(field(node, "body")))
            else:
                yield Definition("", _scope(node) + LAMBDA, "function", self._span(node))
        for node in walk(self.root, _NAMED):
            kind, scope = _NAMED[node.type], _scope(node)
            for name in names_of(node) if not (kind == "variable" and scope) else ():
                if name not in named:
                    yield Definition(
                        "", scope + text(name), kind, self._span(_whole(node)), kind != "function"
                    )

    def find_calls(self) -> Iterator[Call]:
        for node in walk(self.root, ("call_expression", "type_conversion_expression")):
            if callee := callee_of(node):
                user = node.parent
                is_unused = user and user.type in ("expression_statement", "defer_statement", "go_statement")
                statement = (
                    user
                    if is_unused and user and user.parent and user.parent.type == "statement_list"
                    else None
                )
                site = CallSite(self._tree, node, *node.byte_range, statement)
                name = "func" if callee.type == "func_literal" else text(callee)
                name = name.partition("[")[0] if callee.type == "generic_type" else name
                yield Call("", "", name, self._span(node), self._span(callee).end_line, site)

    def without_call(self, call: Call) -> list[Variant]:
        node: Syntax = call.node.node
        if call.node.statement:
            return self.stand_ins(_TEMPLATES, call)
        signatures = self._signatures(node)
        guesses = [] if signatures else guessed_signatures(node)
        first = self.stand_ins(GoTemplates(next(iter(signatures or guesses), None)), call)
        if not any(each.stand_in == "trap" for each in first):  # It decides a guard, so it needs no value.
            return first

        def written(fitting: list[Signature]) -> list[Variant]:
            ways = (self.stand_ins(GoTemplates(each), call) for each in fitting if each.is_writable)
            return [each for way in ways for each in way if each.stand_in != "trap"]

        generic = next((each for each in signatures if each.is_generic), None)
        inferred = stubs(self._tree, self.root, node, generic, self.probe_key)
        while node.parent and node.parent.type != "statement_list":
            node = node.parent
        trap = Variant([edit(self._tree, node, 'panic("deleted"); {0}')], NO_DEFAULT, "trap")
        return [*written(signatures), *inferred, *written(guesses), *([trap] if node.parent else [])]

    def _signatures(self, call: Syntax) -> list[Signature]:
        """Those that the callee may have, the likeliest first."""
        callee, folder = field(call, "function"), posixpath.dirname(self.path)
        name, source = text(field(callee, "field") or callee), text(field(callee, "operand"))
        imports = {path: alias or usual_name(path) for alias, path, _ in imports_in(self.root)}
        found = [*self.declarations(name), *(_declarations_of(self.project)(name) if self.project else ())]
        signatures = []
        for path, declaration in sorted(found, key=lambda each: posixpath.dirname(each[0]) != folder):
            home = posixpath.dirname(path)
            qualifier = qualifier_for(home, folder, imports)
            if declaration.type == "function_declaration":
                fits = qualifier == source if source else home == folder
            else:
                fits = bool(source) and source not in imports.values()
            signatures += (
                [signature_of(declaration, qualifier)] if fits and field(declaration, "result") else []
            )
        return list(dict.fromkeys(signatures))[:_MOST_SIGNATURES]

    def find_guards(self) -> Iterator[Guard]:
        for node in walk(self.root, ("if_statement", *CASES)):
            if node.type == "if_statement":
                yield from self._conditional(node)
            elif guards.is_refusing_case(node):
                yield new_guard(
                    "refusal", self._span(node, parts(parts(node)[-1])[-1]), self._without_case(node)
                )
        for call in self.calls:
            if statement := call.node.statement:
                skipped = wrap(
                    self._tree, statement.start_byte, statement.end_byte, _TEMPLATES.statement, _TEMPLATES
                )
                is_scope = statement.type == "defer_statement" and call.callee != "func"
                yield new_guard("scope" if is_scope else "call", self._span(statement), [Variant([skipped])])

    def _conditional(self, node: Syntax) -> Iterator[Guard]:
        refusing, arms = guards.refusing_arm(node), arms_of(node)
        arm = refusing or next((each for each in arms if may_leave(self._tree, each)), None)
        if arm and (test := field(node, "condition")):
            forced = edit(self._tree, test, "({0}) && false" if arm == arms[0] else "({0}) || true")
            yield new_guard(
                "refusal" if refusing else "exit", self._span(node, arm), [Variant([forced])], True
            )

    def _without_case(self, case: Syntax) -> list[Variant]:
        """If the function must return after the switch, it returns the zero of each result."""
        steps = parts(parts(case)[-1])
        skipped = [edit(self._tree, steps[0], "if false {{ {0}"), edit(self._tree, steps[-1], "{0} }}")]
        skipped = [edit(self._tree, steps[0], "if false {{ {0} }}")] if len(steps) == 1 else skipped
        function = case
        while function.parent and function.type not in FUNCTIONS:
            function = function.parent
        zeros = ", ".join(f"*new({each})" for each in signature_of(function, "").results)
        ending = skipped[-1]._replace(rewrite=lambda code: f"{skipped[-1].rewrite(code)}; return {zeros}")
        caveat = "Later code needs a value, so the mutant returns zero values in place of the refusal."
        return [Variant(skipped), Variant([*skipped[:-1], ending], caveat, "neutral")]

    @property
    def templates(self) -> Templates:
        return _TEMPLATES

    def functions(self, in_tests: bool) -> list[Function]:
        return read_functions(self.root, in_tests)

    def targets(self) -> Iterable[Target]:
        return () if is_for_another_platform(self.path, self.text) else super().targets()

    def function_bodies(self) -> tuple[Tree, list[tuple[Syntax, bool]]]:
        bodies = (field(each, "body") for each in descendants(self.root, FUNCTIONS))
        return self._tree, [(each, True) for each in bodies if each]

    def probe(self, mark: str, number: int) -> str:
        return f"auditMark{self.probe_key}({json.dumps(mark, ensure_ascii=False)});"

    def is_off(self, mark: str, number: int) -> str:
        return f"auditIsOff{self.probe_key}({json.dumps(mark, ensure_ascii=False)})"

    def _with_helpers(self, source: bytes, additions: list[tuple[int, str]]) -> str:
        clause = part(self.root, "package_clause")
        imports = [(clause.end_byte, probes.IMPORTS)] if clause else []
        return inserted(source, [*imports, *additions]) + probes.HELPERS.replace("KEY", self.probe_key)

    def with_insertions(self, insertions: list[Insertion], highest: int) -> Instrumented:
        """A line break could end a statement, so an insertion stands between line directives instead."""
        additions = [
            (
                offset,
                probes.DIRECTIVES.format(
                    probes.FIRST_ADDED_LINE + number, added, self.span(offset, offset).line
                ),
            )
            for offset, added, number in in_order(insertions)
        ]
        numbers = frozenset(each.number for each in insertions)
        lines = {probes.FIRST_ADDED_LINE + number: number for number in numbers}
        return Instrumented(self._with_helpers(self.source, additions), numbers, lines)

    def with_probes(self, lines: Sequence[int], ran: str, loaded: str | None) -> str:
        probed = self.with_statement(self._tree, self.root, lines, self.probe(ran, 0))
        ending = f"\nfunc init() {{ {self.probe(loaded, 0)} }}\n" if loaded else ""
        return self._with_helpers(probed.encode(), []) + ending

    def outer_scopes(self, project: Files) -> set[str]:
        return {*super().outer_scopes(project), package_name(self.root)}


def _whole(spec: Syntax) -> Syntax:
    """With its keyword, unless it is one of a group."""
    outer = spec.parent
    is_alone = outer and outer.type.endswith("_declaration") and not part(outer, "(")
    return outer if outer and is_alone else spec


def _scope(node: Syntax) -> str:
    names, outer = [], node.parent
    while outer is not None:
        if outer.type == "type_spec":
            names.append(text(field(outer, "name")))
        elif outer.type in FUNCTIONS and (found := own_name(outer)):
            names.append(found[0])
        outer = outer.parent
    return "".join(f"{each}." for each in reversed(names))
