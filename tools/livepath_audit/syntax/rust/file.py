"""The definitions, calls and guards of one Rust file."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.cargo import identifier, read_packages, targets_of
from livepath_audit.syntax.model import Call, Definition, Files, Guard
from livepath_audit.syntax.native.file import LAMBDA, NativeFile, new_guard, per_project
from livepath_audit.syntax.native.mutants import (
    CallSite,
    PlainTree,
    Templates,
    Tree,
    Variant,
    edit,
    may_leave,
    without_check,
)
from livepath_audit.syntax.native.nodes import WORD, Syntax, arms_of, field, part, parts, text, walk
from livepath_audit.syntax.registry import RUST, language_of
from livepath_audit.syntax.rust import guards
from livepath_audit.syntax.rust.grammar import (
    COMMENTS_AND_STRINGS,
    checked_source,
    macro_arguments,
    parse_code,
)
from livepath_audit.syntax.rust.items import DEFINITIONS, item_name, segments, wrapped_items
from livepath_audit.syntax.rust.review_tree import read_functions
from livepath_audit.syntax.rust.templates import RustTemplates
from livepath_audit.syntax.tree import Function, Idioms

_TEMPLATES = RustTemplates()
_CLOSURES = ("closure_expression", "async_block")
_MOST_NESTED_MACROS = 50
_MOVES_MODULES = re.compile(rb"\binclude!|#\[[^\]]{0,200}\bpath\s*=")
_MARK = "{{ extern crate std as audit_std; let _ = audit_std::fs::create_dir({folder}); }}"
# A test runs in a thread that has its name, so each thread leaves its marks once.
_PROBE = (
    "{ extern crate std as audit_std; audit_std::thread_local!(static SEEN: () = { "
    'let _ = audit_std::fs::create_dir(audit_std::format!("{}{}", MARK, '
    'audit_std::thread::current().name().filter(|name| name.len() < 200).unwrap_or(""))); }); '
    "let _ = SEEN.try_with(|_| ()); }"
)
_IS_OFF = (
    "({ extern crate std as audit_std; static ON: audit_std::sync::OnceLock<bool> = "
    "audit_std::sync::OnceLock::new(); "
    "!*ON.get_or_init(|| audit_std::path::Path::new(MARK).exists()) })"
)
_FOR_ANOTHER_SYSTEM = re.compile(r"cfg\((?!not\().*\b(?:windows|macos|wasm\w*)\b|cfg\(not\(unix")
_LOAD_PROBE = """
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static AUDIT_LOADED_{key}: extern "C" fn() = {{ extern "C" fn loaded() {mark} loaded }};
"""


def _rust_files(project: Files) -> Iterator[tuple[str, bytes]]:
    for path in (path for path in project.files if language_of(path) is RUST):
        with suppress(SourceError):
            yield path, project.read_bytes(path)


@per_project
def _macros_of(project: Files) -> dict[str, list[Syntax]]:
    macros = defaultdict(list)
    for _, data in _rust_files(project):
        if b"macro_rules" in data:
            with suppress(SourceError):
                for each in walk(parse_code(checked_source(data)), ("macro_definition",)):
                    macros[item_name(each)].append(each)
    return macros


@per_project
def _crates_and_moved_modules(project: Files) -> set[str]:
    """The scopes that a path does not show: crates, and the modules that use `#[path]` or `include!`."""
    files = dict(_rust_files(project))
    scopes = {"crate", *(target.name for target in targets_of(read_packages(project, []), files))}
    for path, data in files.items():
        if _MOVES_MODULES.search(data):
            scopes.update(WORD.findall(path), map(bytes.decode, re.findall(rb"\bmod\s+(\w+)", data)))
    return scopes


class File(NativeFile):
    COMMENTS_AND_STRINGS = COMMENTS_AND_STRINGS
    IDIOMS = Idioms(has_result_types=True, max_ignores_nan=True, is_finite="is_finite")

    @cached_property
    def _root(self) -> Syntax:
        return parse_code(checked_source(self.data))

    @cached_property
    def _nodes(self) -> list[tuple[PlainTree, Syntax, str]]:
        """Each node in source order, with its tree and the dotted name of the definition around it."""
        found, pending = [], [(PlainTree(self.source), self._root, "")]
        while pending:
            found.append(pending.pop())
            tree, node, scope = found[-1]
            if node.type in DEFINITIONS and (name := item_name(node)):
                scope += name + "."
            inner = [(tree, each) for each in node.named_children]
            if node.type == "macro_invocation" and tree.depth < _MOST_NESTED_MACROS:
                inner = self._inside_macro(tree, node) or inner
            pending += ((*each, scope) for each in reversed(inner))
        return found

    def _inside_macro(self, tree: PlainTree, macro: Syntax) -> list[tuple[PlainTree, Syntax]]:
        fragments, tokens = wrapped_items(macro)[0], part(macro, "token_tree")
        if not fragments and tokens and (arguments := macro_arguments(tokens)):
            fragments = [arguments]
        return [
            (PlainTree(self.source, tree.shift + each.shift, tree.depth + 1), node)
            for each in fragments
            for node in each.root.named_children
        ]

    def find_definitions(self) -> Iterator[Definition]:
        for tree, node, scope in self._nodes:
            if node.type in _CLOSURES:
                yield Definition("", scope + LAMBDA, "function", self.span_of(tree, node))
            elif node.type in DEFINITIONS and (name := item_name(node)):
                is_declaration = node.type in ("function_signature_item", "mod_item") and not field(
                    node, "body"
                )
                span = self.span_of(tree, _first_attribute(node), node)
                yield Definition("", scope + name, DEFINITIONS[node.type], span, not is_declaration)

    def find_calls(self) -> Iterator[Call]:
        for tree, node, _ in self._nodes:
            if node.type in ("call_expression", "macro_invocation"):
                if callee := field(node, "function") or field(node, "macro"):
                    yield self._call(callee, self._site(tree, node))
            elif node.type == "token_tree":
                yield from (self._call(site.node, site) for site in _sites_in_tokens(tree, node))

    def _site(self, tree: PlainTree, call: Syntax) -> CallSite:
        whole = call.parent if call.parent and call.parent.type == "await_expression" else call
        holder = call.parent
        while holder and holder.type in ("try_expression", "await_expression"):
            holder = holder.parent
        # With braces, a macro call is a statement without a semicolon.
        if (
            holder
            and holder.type == "block"
            and call.type == "macro_invocation"
            and call != parts(holder)[-1]
        ):
            return CallSite(tree, call, *call.byte_range, call)
        is_unused = holder and (
            holder.type == "expression_statement"
            or (holder.type == "let_declaration" and self.is_unused_local(holder))
        )
        return CallSite(tree, call, whole.start_byte, whole.end_byte, holder if is_unused else None)

    def _call(self, callee: Syntax, site: CallSite) -> Call:
        span = self.span(*site.tree.locate(site.start, site.end))
        return Call("", "", text(callee), span, self.span_of(site.tree, callee).end_line, site)

    def find_guards(self) -> Iterator[Guard]:
        for tree, node, _ in self._nodes:
            if node.type == "if_expression":
                yield from self._conditional(tree, node)
            elif node.type == "let_declaration":
                yield from self._let(tree, node)
            elif (
                node.type == "match_arm" and guards.is_refusing_arm(node) and (value := field(node, "value"))
            ):
                span = self.span_of(tree, field(node, "pattern") or node, value)
                yield new_guard("refusal", span, guards.without_arm(tree, value))
        for call in self.calls:
            site: CallSite = call.node
            macro = "".join(segments(field(site.node, "macro"))[-1:])
            is_check = bool(macro) and guards.is_check_macro(macro, self._macros.get(macro, ()))
            statement = (
                site.statement if site.statement and site.statement.type != "let_declaration" else None
            )
            if statement or is_check:
                span = self.span_of(site.tree, statement) if statement else call.span
                wraps_work = is_check and not guards.CHECKS.fullmatch(macro)
                yield new_guard("refusal" if is_check else "call", span, _without_call(site, wraps_work))

    def _conditional(self, tree: PlainTree, node: Syntax) -> Iterator[Guard]:
        arms = [arm for arm in arms_of(node) if arm]
        refusing = [arm for arm in arms if guards.refuses(arm)]
        for arm in (refusing or [arm for arm in arms if may_leave(tree, arm)])[:1]:
            variants = guards.without_conditional(tree, node, arm)
            yield new_guard("refusal" if refusing else "exit", self.span_of(tree, node, arm), variants, True)

    def _let(self, tree: PlainTree, node: Syntax) -> Iterator[Guard]:
        span, otherwise = self.span_of(tree, node), field(node, "alternative")
        if otherwise and guards.refuses(otherwise):
            yield new_guard("refusal", span, guards.without_arm(tree, otherwise, must_leave=True))
        elif not otherwise and self.is_unused_local(node):
            yield new_guard("scope", span, [Variant([edit(tree, node, guards.NEVER)])])
        elif guards.value_source(field(node, "value")):
            yield new_guard("object", span, guards.without_drop(tree, node))

    @cached_property
    def _macros(self) -> dict[str, list[Syntax]]:
        own = {item_name(node): [node] for _, node, _ in self._nodes if node.type == "macro_definition"}
        return own | (_macros_of(self.project) if self.project else {})

    @property
    def templates(self) -> Templates:
        return _TEMPLATES

    def functions(self, in_tests: bool) -> list[Function]:
        return read_functions(self._root, in_tests)

    def with_probes(self, lines: Sequence[int], ran: str, loaded: str | None) -> str:
        def mark(folder: str) -> str:
            return _MARK.format(folder=json.dumps(folder, ensure_ascii=False))

        ending = _LOAD_PROBE.format(key=self.probe_key, mark=mark(loaded)) if loaded else ""
        return self.with_statement(PlainTree(self.source), self._root, lines, mark(ran)) + ending

    def function_bodies(self) -> tuple[Tree, list[tuple[Syntax, bool]]]:
        tree, bodies = self._nodes[0][0], []
        for function in walk(self._root, ("function_item",)):
            attributes = self.source[_first_attribute(function).start_byte : function.start_byte].decode()
            trait = text(field(function.parent.parent if function.parent else None, "trait"))
            is_left_out = _FOR_ANOTHER_SYSTEM.search(attributes) or trait.endswith("Debug")
            if (body := field(function, "body")) and not is_left_out:
                bodies.append((body, "const" not in text(part(function, "function_modifiers"))))
        return tree, bodies

    def probe(self, mark: str, number: int) -> str:
        return _PROBE.replace("MARK", json.dumps(mark, ensure_ascii=False))

    def is_off(self, mark: str, number: int) -> str:
        return _IS_OFF.replace("MARK", json.dumps(mark, ensure_ascii=False))

    def instrumented_header(self, highest: int) -> str:
        return "#![allow(unused, unused_extern_crates, unused_qualifications)] "

    def outer_scopes(self, project: Files) -> set[str]:
        return {*map(identifier, super().outer_scopes(project)), *_crates_and_moved_modules(project)}


def _first_attribute(item: Syntax) -> Syntax:
    first, before = item, item.prev_named_sibling
    while before and (before.is_extra or before.type == "attribute_item"):
        first, before = first if before.is_extra else before, before.prev_named_sibling
    return first


def _without_call(site: CallSite, wraps_work: bool) -> list[Variant]:
    caveat = "The macro is deleted with its arguments, so red may show only that a test needs their work."
    variants = without_check(site, _TEMPLATES)
    if wraps_work and site.statement:  # The macro may be what returns from the function.
        variants += guards.without_arm(site.tree, site.statement, must_leave=True)
    return [each._replace(caveat=each.caveat or caveat) for each in variants] if wraps_work else variants


def _sites_in_tokens(tree: PlainTree, holder: Syntax) -> Iterator[CallSite]:
    """In tokens that do not parse, a call is a name before a bracket, with any path or receiver before it."""
    tokens = holder.children
    for at, (name, arguments) in enumerate(pairwise(tokens)):
        if name.type == "identifier" and arguments.type == "token_tree" and text(arguments.child(0)) == "(":
            first = at
            while first > 1 and tokens[first - 1].type in ("::", "."):
                first -= 2
                first -= tokens[first].type == "token_tree" and tokens[first - 1].type == "identifier"
            yield CallSite(tree, name, tokens[first].start_byte, arguments.end_byte, None)
