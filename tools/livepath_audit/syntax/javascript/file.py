"""The definitions, calls and guards of one JavaScript or TypeScript file."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role, conventional_role, is_foreign
from livepath_audit.syntax.javascript import guards
from livepath_audit.syntax.javascript.grammar import (
    CLASSES,
    COMMENTS_AND_STRINGS,
    COMPONENTS,
    FIELDS,
    FUNCTIONS,
    NAME,
    TYPESCRIPT,
    arguments_of,
    checked_source,
    decorators_of,
    parse_code,
    unwrapped,
    user_of,
)
from livepath_audit.syntax.javascript.names import member_key, module_name, naming, scope_of
from livepath_audit.syntax.javascript.review_tree import read_functions
from livepath_audit.syntax.javascript.targets import ScriptTargets
from livepath_audit.syntax.javascript.templates import ScriptTemplates
from livepath_audit.syntax.model import (
    Call,
    Definition,
    DefinitionKind,
    Files,
    Guard,
    Instrumented,
    Rewrite,
    Span,
    Splice,
)
from livepath_audit.syntax.native.file import LAMBDA, NativeFile, new_guard, per_project
from livepath_audit.syntax.native.insertions import Insertion, in_order, inserted
from livepath_audit.syntax.native.mutants import (
    STILL_USED,
    CallSite,
    Edit,
    PlainTree,
    Templates,
    Tree,
    Variant,
    edit,
    may_leave,
    with_value,
    wrap,
)
from livepath_audit.syntax.native.nodes import (
    Syntax,
    arms_of,
    field,
    first_part,
    parts,
    statements,
    text,
    walk,
)
from livepath_audit.syntax.native.targets import condition_of
from livepath_audit.syntax.registry import JAVASCRIPT, language_of
from livepath_audit.syntax.tree import Function, Idioms

_TEMPLATES = ScriptTemplates()
_NAMED: dict[str, DefinitionKind] = {
    **dict.fromkeys(("interface_declaration", "type_alias_declaration", "enum_declaration"), "type"),
    **dict.fromkeys((*FIELDS, "property_signature"), "field"),
    **dict.fromkeys(("function_signature", "method_signature", "abstract_method_signature"), "function"),
    "internal_module": "namespace",
    "variable_declarator": "variable",
}
_ELEMENTS = ("jsx_element", "jsx_self_closing_element")
# A mutant need not satisfy the type checker: a disabled guard no longer narrows a type.
_NO_CHECK = "// @ts-nocheck\n"
# It asks the process for `fs`, so that it works in either kind of module, and whatever the tests mock.
# Before Node 20.16, an ES module cannot load it at once, so the probe uses Node's own binding.
_PROBE = (
    "{ if (!globalThis[Symbol.for(MARK)]) { globalThis[Symbol.for(MARK)] = true; try { "
    'globalThis.process.getBuiltinModule ? globalThis.process.getBuiltinModule("fs").mkdirSync(MARK) : '
    'globalThis.process.binding("fs").mkdir(MARK, 511, false, undefined, {}) } catch (_) {} } }'
)


@per_project
def _functions_of(project: Files) -> Callable[[str], list[Syntax]]:
    """Looks up the project's functions by their last name. A file is parsed once it holds a wanted word."""
    sources = {}
    for path in project.files:
        if language_of(path) is JAVASCRIPT and conventional_role(path) is Role.PRODUCTION:
            with suppress(SourceError):
                sources[path] = File(path, project.read_bytes(path))

    @cache
    def named(name: str) -> list[Syntax]:
        found = []
        for file in (each for each in sources.values() if name.encode() in each.data):
            with suppress(SourceError):
                found += [] if is_foreign(file.path, file.text) else file.functions_by_name.get(name, [])
        return found

    return named


class File(NativeFile):
    COMMENTS_AND_STRINGS = COMMENTS_AND_STRINGS
    IDIOMS = Idioms(is_compiled=False, assertions_raise=True, is_finite="Number.isFinite")
    TARGETS = ScriptTargets

    @cached_property
    def root(self) -> Syntax:
        return parse_code(self.path, checked_source(self.data))

    @cached_property
    def _tree(self) -> PlainTree:
        return PlainTree(self.source)

    @cached_property
    def functions_by_name(self) -> dict[str, list[Syntax]]:
        functions = defaultdict(list)
        for node in walk(self.root, FUNCTIONS):
            if found := naming(node):
                functions[found.name.rpartition(".")[2]].append(node)
        return functions

    def _callees(self, call: Syntax) -> list[Syntax]:
        callee = unwrapped(field(call, "function"))
        name = text(field(callee, "property") or callee)
        if not NAME.fullmatch(name.removeprefix("#")):
            return []
        return self.functions_by_name.get(name) or (_functions_of(self.project)(name) if self.project else [])

    def find_definitions(self) -> Iterator[Definition]:
        named = set()
        for node in walk(self.root, {*FUNCTIONS, *CLASSES}):
            kind: DefinitionKind = "type" if node.type in CLASSES else "function"
            if found := naming(node):
                named.add(found.at)
                first = next(iter(decorators_of(found.whole)), found.whole)
                yield Definition("", scope_of(node) + found.name, kind, self._span(first, found.whole))
            elif kind == "function":
                yield Definition("", scope_of(node) + LAMBDA, kind, self._span(node))
        for node in walk(self.root, _NAMED):
            name, kind = member_key(node), _NAMED[node.type]
            holder = node.parent.parent if node.parent else None
            is_local = kind == "variable" and holder and holder.type not in ("program", "export_statement")
            if name and name not in named and not is_local and NAME.fullmatch(text(name).removeprefix("#")):
                is_member = holder and holder.type == "interface_declaration"
                scope = scope_of(node) + (f"{text(field(holder, 'name'))}." if is_member else "")
                yield Definition("", scope + text(name), kind, self._span(node), kind != "function")

    def _span(self, first: Syntax, last: Syntax | None = None) -> Span:
        return self.span_of(self._tree, first, last)

    def find_calls(self) -> Iterator[Call]:
        for node in walk(self.root, ("call_expression", "new_expression", "decorator", *_ELEMENTS)):
            callee = field(node, "function") or field(node, "constructor")
            if node.type == "decorator":
                callee = field(first_part(node), "function") or first_part(node)
            elif node.type in _ELEMENTS:
                callee = field(field(node, "open_tag") or node, "name")
            if callee is None or callee.type == "super" or (node.parent and node.parent.type == "decorator"):
                continue
            if node.type not in _ELEMENTS or not text(callee).islower():
                site = CallSite(self._tree, node, *node.byte_range, _statement_of(node))
                name = text(callee).replace("?.", ".").replace("!.", ".")
                yield Call("", "", name, self._span(node), self._span(callee).end_line, site)

    def without_call(self, call: Call) -> list[Variant]:
        node: Syntax = call.node.node
        if node.type == "decorator":
            return [Variant([edit(self._tree, node, "")])]
        if node.type in _ELEMENTS:
            return [Variant([Edit(self._tree, *node.byte_range, lambda _: _children_only(node))])]
        return self.stand_ins(ScriptTemplates(self._callees(node)), call)

    def rewrites(self, choices: Sequence[Sequence[Variant]]) -> list[Rewrite]:
        header = (Splice(self._top, self._top, self._header),) if self._header else ()
        return [replace(each, splices=(*header, *each.splices)) for each in super().rewrites(choices)]

    @cached_property
    def _header(self) -> str:
        is_checked = self.path.lower().endswith(TYPESCRIPT) and _NO_CHECK not in self.text
        return _NO_CHECK if is_checked else ""

    @property
    def _top(self) -> int:
        return self.source.find(b"\n") + 1 if self.source.startswith(b"#!") else 0

    def find_guards(self) -> Iterator[Guard]:
        kinds = ("if_statement", "switch_case", "switch_default", "using_declaration", "expression_statement")
        for node in walk(self.root, kinds):
            if node.type == "if_statement":
                yield from self._conditional(node)
            elif node.type.startswith("switch"):
                if guards.refuses(node):
                    skipped = edit(self._tree, statements(node)[0], "break; {0}")
                    yield new_guard("refusal", self._span(node), [Variant([skipped])])
            elif value := guards.disposed_value(node):
                yield new_guard("scope", self._span(node), [self._without_disposal(node, value)])
        for call in self.calls:
            site: CallSite = call.node
            if callback := self._scoped_callback(site.node):
                direct = edit(
                    self._tree, site.node, with_value("Reflect.apply({value}, null, [])", text(callback))
                )
                yield new_guard("scope", call.span, [Variant([direct])])
            elif site.statement:
                skipped = wrap(self._tree, *site.statement.byte_range, _TEMPLATES.statement, _TEMPLATES)
                is_check = guards.ASSERTS.fullmatch(call.callee)
                yield new_guard(
                    "refusal" if is_check else "call", self._span(site.statement), [Variant([skipped])]
                )

    def _conditional(self, node: Syntax) -> Iterator[Guard]:
        refusing, arms = guards.refusing_arm(node), arms_of(node)
        arm = refusing or next((each for each in arms if may_leave(self._tree, each)), None)
        if arm and (test := condition_of(node)):
            # The condition is still evaluated, because it often does the work whose failure it checks.
            forced = edit(self._tree, test, "({0}) && false" if arm == arms[0] else "({0}) || true")
            yield new_guard(
                "refusal" if refusing else "exit", self._span(node, arm), [Variant([forced])], True
            )

    def _without_disposal(self, statement: Syntax, value: Syntax) -> Variant:
        name = re.findall(r"using\s+([\w$]+)", text(statement))[0]
        if NAME.findall(text(statement.parent)).count(name) == 1:
            return Variant([edit(self._tree, value, "(false ? {0} : undefined)")])
        as_constant = Edit(
            self._tree, *statement.byte_range, lambda code: re.sub(r"^(?:await\s+)?using", "const", code)
        )
        return Variant([as_constant], STILL_USED)

    def _scoped_callback(self, call: Syntax) -> Syntax | None:
        given = arguments_of(call)
        if call.type != "call_expression" or not any(
            each.type in (*FUNCTIONS, "identifier") for each in given
        ):
            return None
        positions = (guards.scoped_parameter(each) for each in self._callees(call))
        return next((given[at] for at in positions if at is not None and at < len(given)), None)

    @property
    def templates(self) -> Templates:
        return _TEMPLATES

    def functions(self, in_tests: bool) -> list[Function]:
        return read_functions(self.root, in_tests)

    def function_bodies(self) -> tuple[Tree, list[tuple[Syntax, bool]]]:
        return self._tree, [(self.root, True)]

    def probe(self, mark: str, number: int) -> str:
        return _PROBE.replace("MARK", json.dumps(mark, ensure_ascii=False))

    def with_insertions(self, insertions: list[Insertion], highest: int) -> Instrumented:
        """A line break could end a statement, so the probes stay on the lines of their statements."""
        additions = [(self._top, self._header), *(each[:2] for each in in_order(insertions))]
        return Instrumented(inserted(self.source, additions), frozenset(each.number for each in insertions))

    def with_probes(self, lines: Sequence[int], ran: str, loaded: str | None) -> str:
        probed = File(
            self.path, self.with_statement(self._tree, self.root, lines, self.probe(ran, 0)).encode()
        )
        # A directive such as "use strict" must stay first.
        code = (each for each in parts(probed.root) if not text(each).startswith(("#!", '"', "'")))
        first = [(each.start_byte, self.probe(loaded, 0)) for each in code][:1] if loaded else []
        return inserted(probed.source, [(self._top, self._header), *first])

    @property
    def module_path(self) -> tuple[str, ...]:
        return tuple(module_name(self.path).split("."))

    def canonical(self, definition: Definition | None) -> list[str]:
        """A component's markup is code too, and nothing in it is a JavaScript comment."""
        if definition is None and self.path.lower().endswith(COMPONENTS):
            return self.text.split()
        return list(super().canonical(definition))


def _statement_of(call: Syntax) -> Syntax | None:
    """The whole statement, if nothing uses the call's value."""
    user = user_of(call)
    while user.type == "await_expression" or text(field(user, "operator")) == "void":
        user = user_of(user)
    is_alone = user.type == "expression_statement" and user.parent and user.parent.type != "for_statement"
    return user if is_alone else None


def _children_only(element: Syntax) -> str:
    """A component that is deleted leaves what it was wrapped around."""
    return (
        "<>" + "".join(text(each) for each in element.children[1:-1] if element.type == "jsx_element") + "</>"
    )
