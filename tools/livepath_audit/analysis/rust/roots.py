"""Where Rust programs start: `main`, tests, entries, the public API, and what macros register."""

import re
from collections.abc import Iterator

from livepath_audit.analysis.facts import UNKNOWN, Export, Node, Setting, Slot
from livepath_audit.analysis.native.graph import names_symbol
from livepath_audit.analysis.rust import derives
from livepath_audit.analysis.rust.attributes import Build, is_test, registrar
from livepath_audit.analysis.rust.model import (
    Context,
    Function,
    Global,
    Impl,
    Item,
    Module,
    Record,
    implementations,
    items_in,
    only,
)
from livepath_audit.analysis.rust.names import records_in
from livepath_audit.analysis.rust.program import Program
from livepath_audit.analysis.rust.walk.body import new_walk
from livepath_audit.project.roles import Role
from livepath_audit.project.tables import value_at
from livepath_audit.syntax.native.closure import reachable
from livepath_audit.syntax.native.nodes import field, text
from livepath_audit.syntax.rust.grammar import parse_code

_EXPORTED = re.compile(r"no_mangle|export_name|unsafe|proc_macro\w*|py\w+|wasm_bindgen|napi")
# The attribute arguments that may name a function, as in `default = "path"` or `value_parser = path`.
_NAMED_IN_ATTRIBUTE = re.compile(r'\b(?!help|about|long|short|doc|rename|name|alias)\w+\s*=\s*"([\w:]+)"')


def _doctests(source: str) -> str:
    """The code in the examples that `cargo test` builds."""
    comments = "\n".join(re.findall(r"(?m)^[ \t]*//[/!](.*)", source))
    blocks = (each.partition("\n") for each in comments.split("```")[1::2])
    built = r"(?:[\s,]|rust|no_run|should_panic|edition\d+)*"
    return "\n".join(code for marks, _, code in blocks if re.fullmatch(built, marks))


def _is_published(crate: Module) -> bool:
    """Whether a crate of a workspace is a library in its own right. A registry asks for a description."""
    package = crate.target.package
    is_listed = value_at(package.manifest, "package", "publish") is not False
    has_description = value_at(package.manifest, "package", "description") is not None
    return bool(package.folder) and is_listed and has_description and not package.has_binary


class Roots:
    """Adds the roots. To expose an item is to make it API, which outside code may use in any way."""

    def __init__(self, program: Program) -> None:
        self.program, self.graph, self.project = program, program.graph, program.graph.project
        self._exposed: set[Item] = set()

    def add(self) -> None:
        for function in self.program.functions:
            if function.body:
                self._discover(function)
        self._add_mentions()
        self._add_doctests()
        libraries = list(self.program.names.libraries.values())
        published = [each for each in libraries if self.project.config.discover and _is_published(each)]
        for item in self._public([*published]):
            self._expose(item, "api")
        for item in self._public([*libraries]):
            if isinstance(item, Function):
                item.node.public = True
            if self.project.library:
                self._expose(item, "api")
        for spec in self.project.config.entry:
            self._entry(spec)

    def _role(self, context: Context) -> Role:
        return Role.TEST if context.build.only_tests else self.project.role(context.path)

    def _discover(self, function: Function) -> None:
        module, role = function.context.module, self._role(function.context)
        attribute = registrar(
            function.attributes + (function.owner.attributes if isinstance(function.owner, Impl) else [])
        )
        is_in_binary_root = not module.parent and not module.target.is_library
        if is_test(function.attributes):
            self.graph.root_function(function, "test", Role.TEST)
        elif function.name == "main" and not function.owner and is_in_binary_root:
            if role is not Role.PRODUCTION or self.project.config.discover:
                self.graph.root_function(function, "main", role)
        elif attribute and role is not Role.PRODUCTION:
            self.graph.root_function(function, "test", role)
        elif attribute and self.project.library and _EXPORTED.fullmatch(attribute):
            self.graph.root_function(function, "api", role)
        elif attribute:
            self.graph.facts.exports.append(Export("", function.name, self.graph.unknown_call(function)))
            doubt = f"#[{attribute}] may hand it to code outside the tree"
            self.graph.hidden_call(self.graph.start, function, doubt)

    def _start_of(self, context: Context, line: int) -> Node:
        node = self.graph.node(context.module.name, context.path, line, "module")
        self.graph.run_at_start(node, self._role(context), context.build.condition)
        return node

    def _add_mentions(self) -> None:
        for syntax, context in self.program.collector.unparsed:
            code = text(syntax) + ("!" if syntax.type.endswith("identifier") else "")
            definitions = self.program.collector.macros.get(code.partition("!")[0], [])
            if any(re.search(r"#\[(?:\w+::)?test\b", each) for each in (code, *map(text, definitions))):
                context = context.for_tests()
            walk = new_walk(self.program, context, self._start_of(context, context.line(syntax)))
            walk.mention(code, syntax, "a macro outside any function names it")
        for item in self.program.globals:
            # A constant with no name or no value is there to be evaluated, by the compiler.
            is_assertion = item.variable.name.endswith("::_") or text(field(item.syntax, "type")) == "()"
            if is_assertion or registrar(item.attributes):
                start = self._start_of(item.context, item.variable.line)
                self.graph.edge(start, self.graph.contents(item.variable), item.variable.line)
        for record in self.program.records:
            for attributes in (record.attributes, *(each.attributes for each in record.fields.values())):
                code = " ".join(
                    each.arguments for each in attributes if each.name not in ("derive", "doc", "cfg")
                )
                self._attribute_names(record, code)

    def _add_doctests(self) -> None:
        for path, module in self.program.collector.modules.items():
            source = self.program.collector.sources[path]
            examples = _doctests(source) if module.target.is_library and "```" in source else ""
            if examples:
                context = Context(path, module, Build(only_tests=True), "")
                walk = new_walk(self.program, context, self._start_of(context, 1))
                walk.mention(examples, parse_code(""), "an example in the documentation names it")

    def _attribute_names(self, record: Record, code: str) -> None:
        """Derived code calls the functions that its attributes name."""
        doubt = "an attribute names it"
        paths = _NAMED_IN_ATTRIBUTE.findall(code) + re.findall(
            r"[\w:]+(?!\s*=[^=]|[\w:])", re.sub(r'"[^"]*"', "", code)
        )
        for path in dict.fromkeys(paths):
            for item in self.program.names.lookup(path.split("::"), record.context):
                inside = items_in(item.items) if isinstance(item, Module) and "with" in code else []
                for each in (item, *inside):
                    if isinstance(each, Function):
                        self.graph.edge(record.used, self.program.address(each), record.used.line, doubt)
                    elif isinstance(each, Global):
                        self.graph.edge(record.used, self.graph.contents(each.variable), record.used.line)

    def _public(self, items: list[Item]) -> list[Item]:
        """All that code outside can name through these items, or get hold of."""
        found = reachable(items, self._offered_by)
        return [e for e in found if not isinstance(e, Module) and self._role(e.context) is Role.PRODUCTION]

    def _offered_by(self, item: Item) -> Iterator[Item]:
        names = self.program.names
        if isinstance(item, Module):
            yield from (each for name in sorted(item.public) for each in names.in_module(item, name))
            yield from (each for path, public in item.globs if public for each in names.resolve(path, item))
        elif isinstance(item, Record):
            for member in items_in(item.members):
                if not isinstance(member, Function) or member.is_public or item.kind == "trait":
                    yield member
            for each in item.fields.values():
                yield from records_in(each.variable.type) if each.is_public else ()
            for impl in item.impls if item.kind != "trait" else ():
                if not impl.trait and impl.trait_name not in ("", "Drop"):
                    yield from only(Function, items_in(impl.members))
        elif isinstance(item, Function):
            yield from records_in(item.returns)
        elif not isinstance(item, Global):
            yield from records_in(names.type_of(item.syntax.child_by_field_name("type"), item.context))

    def _expose(self, item: Item, kind: str) -> None:
        """Callers outside the tree pass anything. A public field that has a default is a setting."""
        start = self.graph.start
        if isinstance(item, Function):
            self.graph.root_function(item, kind, Role.PRODUCTION)
            if item.dispatch:
                self.graph.edge(item.node, item.dispatch, item.node.line)
            for record in (r for each in item.parameters for r in records_in(each.type) if kind == "entry"):
                self._expose(record, kind)
        elif isinstance(item, Global):
            self.graph.edge(start, self.graph.contents(item.variable), item.variable.line)
        elif isinstance(item, Record) and item not in self._exposed:
            self._exposed.add(item)
            is_open = all(each.is_public for each in item.fields.values())
            self.graph.edge(start, item.built if is_open or kind == "entry" else item.used, item.used.line)
            has_default = "Default" in derives.derives(item) or implementations(item.type, "Default")
            for member in (each for each in item.fields.values() if each.is_public):
                variable = member.variable
                self.graph.expose(variable, item.used)
                is_setting = has_default and isinstance(variable.term, Slot) and not item.enum
                name = "::".join(variable.name.split("::")[-2:])
                self.graph.store(variable, Setting(name, variable.term) if is_setting else UNKNOWN, item.used)

    def _entry(self, spec: str) -> None:
        path, _, symbol = spec.partition("::")
        module = self.program.collector.modules.get(path)
        symbol, before = symbol if module else spec, len(self.graph.facts.roots)
        here = [
            each for each in self.program.functions if each.body and (not module or each.node.path == path)
        ]
        found: list[Item] = [each for each in here if names_symbol(each.node.name, symbol or "main")]
        if not found and module:
            records = [
                r for r in self.program.records if r.context.path == path and names_symbol(r.name, symbol)
            ]
            found = self._public([*records] if symbol else [module])
        for item in found:
            self._expose(item, "entry")
        if len(self.graph.facts.roots) > before:
            self.graph.facts.matched.add(spec)
