"""The definitions, calls and guards of one C, C++ or CUDA file."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from livepath_audit.syntax.cpp import guards
from livepath_audit.syntax.cpp.conventions import CASTS, CHECK_MACRO, MAIN
from livepath_audit.syntax.cpp.declarations import read_declarations
from livepath_audit.syntax.cpp.declarators import segments, unwrap
from livepath_audit.syntax.cpp.definitions import FunctionIndex, defined_by
from livepath_audit.syntax.cpp.includes import is_c, is_header
from livepath_audit.syntax.cpp.macros import unexpanded
from livepath_audit.syntax.cpp.offsets import Rewritten, as_bytes
from livepath_audit.syntax.cpp.preprocessor import Preprocessor, SourceTree
from livepath_audit.syntax.cpp.refusals import Refusals
from livepath_audit.syntax.cpp.review_tree import read_functions
from livepath_audit.syntax.cpp.source import Unit, digest, masked, traced
from livepath_audit.syntax.cpp.templates import CppTemplates
from livepath_audit.syntax.model import Call, Definition, Files, Guard
from livepath_audit.syntax.native.file import NativeFile, new_guard, per_project
from livepath_audit.syntax.native.mutants import CallSite, Templates, Tree, Variant, without_check
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, read_source, text, walk
from livepath_audit.syntax.tree import Function, Idioms

_DIRECTIVE = re.compile(rb"(?:[^\n\\]|\\.?)*+", re.DOTALL)
_USING = re.compile(r"\busing\s+(?:namespace\s+)?([\w:]+)")
# A probe calls mkdir under a name of our own, so that no header is needed and none conflicts.
_PROBE_DECLARATION = """#ifndef AUDIT_PROBE
#define AUDIT_QUOTE(name) #name
#define AUDIT_SYMBOL(prefix) AUDIT_QUOTE(prefix) "mkdir"
extern int audit_mark(const char*, unsigned) __asm__(AUDIT_SYMBOL(__USER_LABEL_PREFIX__));
#define AUDIT_PROBE
#endif
#line 1
"""
# Each probe and switch asks the system once, and leaves errno as it was.
_SWITCHES = """#ifndef AUDIT_{key}
#define AUDIT_{key}
#define AUDIT_TEXT_{key}(name) #name
#define AUDIT_NAME_{key}(prefix, name) AUDIT_TEXT_{key}(prefix) name
extern int audit_mkdir_{key}(const char*, unsigned) __asm__(AUDIT_NAME_{key}(__USER_LABEL_PREFIX__, "mkdir"));
extern int audit_access_{key}(const char*, int) __asm__(AUDIT_NAME_{key}(__USER_LABEL_PREFIX__, "access"));
#ifdef __APPLE__
extern int* audit_errno_{key}(void) __asm__("___error");
#else
extern int* audit_errno_{key}(void) __asm__("__errno_location");
#endif
__attribute__((unused)) static int audit_{key}(int number, const char* mark, int is_probe) {{
  static int known[{count}];
  if (!known[number]) {{
    int before = *audit_errno_{key}();
    known[number] = (is_probe ? audit_mkdir_{key}(mark, 0700) : audit_access_{key}(mark, 0)) ? 1 : 2;
    *audit_errno_{key}() = before;
  }}
  return known[number] == 1;
}}
#endif
"""
_NO_LIBRARY = re.compile(r"\b(?:constexpr|consteval|__device__|__global__)\b")
_LOAD_PROBE = """
#ifndef AUDIT_LOADED_{key}
#define AUDIT_LOADED_{key}
__attribute__((constructor)) static void audit_loaded_{key}(void) {{ {mark} }}
#endif
"""


@per_project
def _index_of(project: Files) -> FunctionIndex:
    return FunctionIndex(Preprocessor.of(project))


class File(NativeFile):
    """Definitions and guards come from the tree that reachability reads, in which macros are expanded.

    Expansion hides the uses of macros and copies their arguments. So a file that uses any is also parsed as
    it is written, for its calls and for the guards inside those arguments.
    """

    COMMENTS_AND_STRINGS = (
        r'(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|\bR"(?P<q>\w{0,16})\(.*?(?:\)(?P=q)"|\Z)'
        r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)'"""
    )
    IDIOMS = Idioms(has_implicit_this=True, has_c_conventions=True, is_finite="std::isfinite")

    @cached_property
    def _unit(self) -> Unit:
        return digest(read_source(self.data))

    @cached_property
    def _index(self) -> FunctionIndex:
        units = _index_of(self.project).preprocessor.units if self.project else {}
        if self.project and self.path in units and units[self.path].code == self._unit.code:
            return _index_of(self.project)
        return FunctionIndex(Preprocessor({**units, self.path: self._unit}, self.project))

    @cached_property
    def _offsets(self) -> tuple[Rewritten, Rewritten]:
        return masked(self.text), as_bytes(self.text)

    def _tree(self, code: str, line: int = 1, expands: bool = False) -> SourceTree:
        parsed = self._index.preprocessor.parse(self.path, None if expands else unexpanded(code))
        return SourceTree(parsed, traced(self._offsets[0], code, line), self.source, self._offsets[1])

    @cached_property
    def _expanded(self) -> SourceTree:
        return self._tree(self._unit.code, expands=True)

    @cached_property
    def _written(self) -> SourceTree:
        is_same = self._expanded.parsed.expanded.code.text == self._unit.code
        return self._expanded if is_same else self._tree(self._unit.code)

    @cached_property
    def _other_arms(self) -> list[SourceTree]:
        """The `#if` arms that cannot be parsed beside the first."""
        return [self._tree(code, line) for line, code in self._unit.dropped]

    def find_definitions(self) -> Iterator[Definition]:
        for macro in (each for macros in self._unit.macros.values() for each in macros):
            start = self._line_starts[macro.line - 1]
            directive = _DIRECTIVE.match(self.source, start)
            end = directive.end() if directive else start
            yield Definition("", macro.name, "macro", self.span(start, end))
        found = [each for tree in (self._expanded, *self._other_arms) for each in self._defined_in(tree)]
        yield from found
        if self._written is not self._expanded:
            # A macro may rename a function, which people still cite by the name that they see.
            known = {each.name.rpartition(".")[2] for each in found}
            yield from (e for e in self._defined_in(self._written) if e.name.rpartition(".")[2] not in known)

    def _defined_in(self, tree: SourceTree) -> Iterator[Definition]:
        for path, kind, syntax, has_body in defined_by(read_declarations(tree.root), is_header(self.path)):
            yield Definition("", ".".join(path), kind, self.span_of(tree, syntax), has_body)

    def find_calls(self) -> Iterator[Call]:
        for tree in (self._written, *self._other_arms):
            for node in walk(tree.root, ("call_expression", "declaration", "expression_statement")):
                callee, statement = self._callee_and_statement(node)
                if callee and segments(callee)[0][-1] not in CASTS:
                    site = CallSite(tree, node, node.start_byte, node.end_byte, statement)
                    name_line = self.span_of(tree, callee).end_line
                    yield Call("", "", tree.code(callee), self.span_of(tree, node), name_line, site)

    def _callee_and_statement(self, node: Syntax) -> tuple[Syntax | None, Syntax | None]:
        if node.type == "declaration":
            return field(node, "type") if self.is_unused_local(node) else None, node
        if node.type == "expression_statement":  # A macro with no arguments, as a statement of its own.
            name = node.named_child(0) if node.named_child_count else None
            return name if text(name) in self._index.preprocessor.macros.defined_in else None, node
        parent = node.parent
        return field(node, "function"), parent if parent and parent.type == "expression_statement" else None

    def find_guards(self) -> Iterable[Guard]:
        # By their start in the file, and the type of their node.
        found: dict[tuple[int, str], Guard] = {}
        for call in self.calls:
            site: CallSite = call.node
            is_check = CHECK_MACRO.fullmatch(call.callee.rpartition(":")[2])
            if site.node.type != "declaration" and (site.statement or is_check):
                span = self.span_of(site.tree, site.statement or site.node)
                variants = without_check(site, self.templates)
                found[span.start, "call"] = new_guard("refusal" if is_check else "call", span, variants)
        for tree in (self._written, *self._other_arms):
            found |= {(each.span.start, node.type): each for node, each in self._guards_in(tree)}
        return found.values() if self._written is self._expanded else self._with_expanded(found)

    def _with_expanded(self, found: dict[tuple[int, str], Guard]) -> Iterator[Guard]:
        """Add the guards that macros produce. If both trees have one, the expanded one gives its kind."""
        tree, generated = self._expanded, defaultdict(list)
        starts = {(guard.span.line, kind): start for (start, kind), guard in found.items()}
        for node, guard in self._guards_in(tree):
            line = tree.parsed.line(node)
            if not tree.is_generated(node):
                found[guard.span.start, node.type] = guard
            elif guard.span.start <= (start := starts.get((line, node.type), -1)) < guard.span.end:
                found[start, node.type] = replace(found[start, node.type], kind=guard.kind)
            elif guard.kind != "exit":
                generated[guard.span.start, line, guard.kind].append(guard)
        # Reports show the guards that one use of a macro puts on one line as a single guard.
        for (start, line, kind), group in generated.items():
            # Deleting the whole use also deletes the work in `RETURN_IF_ERROR(work())`, so it comes last.
            use = (
                found.pop((start, "call"), None) if kind == "refusal" and line == group[0].span.line else None
            )
            span = use.span if use else replace(group[0].span, line=line)
            yield new_guard(kind, span, _all_of(group, use))
        yield from found.values()

    def _guards_in(self, tree: SourceTree) -> Iterator[tuple[Syntax, Guard]]:
        refusals = Refusals(self._index.named)
        mains = [
            each.byte_range
            for each in walk(tree.root, ("function_definition",))
            if text(unwrap(field(each, "declarator")).name) in MAIN
        ]
        for node in walk(tree.root, guards.STATEMENTS):
            in_main = any(start <= node.start_byte < end for start, end in mains)
            if found := self._candidate(tree, node, refusals, in_main):
                span = self.span_of(tree, node, found.last)
                yield node, new_guard(found.kind, span, [found.mutant], node.type == "if_statement")

    def _candidate(
        self, tree: SourceTree, node: Syntax, refusals: Refusals, in_main: bool
    ) -> guards.Candidate | None:
        if node.type == "if_statement":
            return guards.conditional(tree, node, refusals, in_main)
        if node.type == "case_statement":
            return guards.case(tree, node, refusals, in_main)
        if node.type == "throw_statement":
            return guards.statement(tree, node, "exit")
        if self.is_unused_local(node):
            return guards.statement(tree, node, "scope")
        return None if is_c(self.path) or not guards.is_local(node) else guards.used_object(tree, node)

    @cached_property
    def templates(self) -> Templates:
        return CppTemplates(is_c(self.path) or self.path.lower().endswith(".h"), not is_c(self.path))

    def functions(self, in_tests: bool) -> list[Function]:
        parsed = Preprocessor({}, None).parse(self.path, unexpanded(self._unit.code))
        return read_functions(parsed.root, self._unit, in_tests)

    def with_probes(self, lines: Sequence[int], ran: str, loaded: str | None) -> str:
        def mark(folder: str) -> str:
            return f"audit_mark({json.dumps(folder, ensure_ascii=False)}, 0700);"

        probed = self.with_statement(self._written, self._written.root, lines, mark(ran))
        ending = _LOAD_PROBE.format(key=self.probe_key, mark=mark(loaded)) if loaded else ""
        return _PROBE_DECLARATION + probed + ending

    def function_bodies(self) -> tuple[Tree, list[tuple[Syntax, bool]]]:
        bodies = []
        for function in walk(self._written.root, ("function_definition",)):
            if (body := field(function, "body")) and not body.has_error:
                header = self.source[
                    self.span_of(self._written, function).start : self.span_of(self._written, body).start
                ]
                bodies.append((body, not _NO_LIBRARY.search(header.decode())))
        return self._written, bodies

    def probe(self, mark: str, number: int) -> str:
        return f"audit_{self.probe_key}({number}, {json.dumps(mark, ensure_ascii=False)}, 1);"

    def is_off(self, mark: str, number: int) -> str:
        return f"audit_{self.probe_key}({number}, {json.dumps(mark, ensure_ascii=False)}, 0)"

    def instrumented_header(self, highest: int) -> str:
        return _SWITCHES.format(key=self.probe_key, count=highest + 1)

    def outer_scopes(self, project: Files) -> set[str]:
        """Also the namespaces that a `using` opens, in this file or in one that it includes."""
        preprocessor = _index_of(project).preprocessor
        included = (preprocessor.units.get(path) for path in preprocessor.includes.seen_from(self.path))
        used = (name for unit in (self._unit, *included) if unit for name in _USING.findall(unit.code))
        return super().outer_scopes(project) | set(WORD.findall(" ".join(used)))


def _all_of(group: list[Guard], whole_use: Guard | None) -> list[Variant]:
    variants: list[Variant] = [each.node[0] for each in group]
    together = Variant([edit for each in variants for edit in each.edits], variants[0].caveat)
    return [together, *(whole_use.node if whole_use else ())]
