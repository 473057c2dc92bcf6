"""The first pass: the module tree, and every item outside function bodies."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping

from livepath_audit.analysis.facts import Node, Slot
from livepath_audit.analysis.native.graph import Graph, Variable
from livepath_audit.analysis.rust.attributes import (
    Attribute,
    Build,
    is_test,
    read_attribute,
    restricted,
    with_attributes,
)
from livepath_audit.analysis.rust.model import (
    Alias,
    Context,
    Field,
    Function,
    Global,
    Impl,
    Item,
    Module,
    Record,
    Type,
)
from livepath_audit.project.manifests.cargo import Target
from livepath_audit.project.roles import Role
from livepath_audit.syntax.native.nodes import Syntax, field, first_error, first_part, part, parts, text
from livepath_audit.syntax.rust.grammar import bare, parse_code
from livepath_audit.syntax.rust.items import ITEMS, RECORDS, item_name, segments, wrapped_items


def with_generics(syntax: Syntax, context: Context) -> Context:
    bounds: dict[str, list[Syntax]] = {}
    for each in (*parts(field(syntax, "type_parameters")), *parts(part(syntax, "where_clause"))):
        name = text(field(each, "name") or field(each, "left") or each)
        if each.type != "where_predicate" or name in bounds or isinstance(context.generics.get(name), list):
            known = bounds.get(name) or context.generics.get(name) if each.type == "where_predicate" else None
            bounds[name] = [*(known if isinstance(known, list) else ()), *parts(field(each, "bounds"))]
    return context.with_types(bounds) if bounds else context


def _is_public(syntax: Syntax) -> bool:
    return text(part(syntax, "visibility_modifier")) == "pub"


class Collector:
    """Follows `mod` declarations from each crate root, and lists new items for `Program.resolve_pending`."""

    def __init__(self, graph: Graph, sources: Mapping[str, str]) -> None:
        self.graph, self.sources = graph, sources
        # True while tests run: the value of `cfg(test)`.
        self.testing = Slot("cfg(test)", "variable", "", 0)
        self.modules: dict[str, Module] = {}
        self.inline_modules: list[tuple[Module, list[Attribute]]] = []
        self.new_modules: list[Module] = []
        self.functions: list[Function] = []
        self.globals: list[Global] = []
        self.records: list[Record] = []
        self.impls: list[Impl] = []
        self.macros: dict[str, list[Syntax]] = defaultdict(list)
        # Macro calls and syntax errors outside any function.
        self.unparsed: list[tuple[Syntax, Context]] = []

    def new_module(self, name: str, parent: Module | None, target: Target, is_block: bool = False) -> Module:
        self.new_modules.append(Module(name, parent, target, is_block))
        return self.new_modules[-1]

    def crate(self, target: Target, build: Build) -> Module:
        if target.path not in self.modules:
            root = self.new_module(target.name, None, target)
            self._file(Context(target.path, root, build, posixpath.dirname(target.path)))
        return self.modules[target.path]

    def _file(self, context: Context) -> None:
        path, project = context.path, self.graph.project
        self.modules[path] = context.module
        named = any(spec.partition("::")[0] == path for spec in project.config.entry)
        role = context.module.target.role
        if role is not Role.PRODUCTION and project.role(path) is Role.PRODUCTION and not named:
            project.set_role(path, role)
        root = parse_code(self.sources[path])
        if root.has_error:
            self.graph.check_braces(path, bare(self.sources[path]), first_error(root).start_point[0] + 1)
        self.collect([root] if root.is_error else parts(root), context)

    def configured(self, attributes: list[Attribute], context: Context) -> Context:
        """The context of an item, once its `cfg` attributes hold."""
        for each in attributes:
            if each.name == "cfg":
                enabled = context.module.target.package.enabled
                context = context._replace(
                    build=restricted(context.build, each.arguments, enabled, self.testing)
                )
        return context

    def collect(self, items: list[Syntax], context: Context, owner: Impl | Record | None = None) -> None:
        inner = [
            each for item in items if item.type == "inner_attribute_item" for each in read_attribute(item)
        ]
        context = self.configured(inner, context)
        for syntax, attributes in with_attributes(items):
            self._item(syntax, attributes, self.configured(attributes, context), owner)

    def _declare(self, syntax: Syntax, item: Item, context: Context, owner: Impl | Record | None) -> None:
        name = item_name(syntax)
        (owner.members if owner else context.module.items)[name].append(item)
        if _is_public(syntax) and not owner:
            context.module.public.add(name)

    def _item(
        self, syntax: Syntax, attributes: list[Attribute], context: Context, owner: Impl | Record | None
    ) -> None:
        kind = syntax.type
        if kind in ("function_item", "function_signature_item"):
            self._function(syntax, attributes, with_generics(syntax, context), owner)
        elif kind in RECORDS:
            self._record(syntax, attributes, with_generics(syntax, context))
        elif kind == "impl_item":
            self.impls.append(impl := Impl(syntax, with_generics(syntax, context), attributes))
            self.collect(parts(field(syntax, "body")), impl.context, impl)
        elif kind == "mod_item":
            self._module(syntax, attributes, context)
        elif kind == "use_declaration":
            self._use(field(syntax, "argument"), (), context.module, _is_public(syntax))
        elif kind == "extern_crate_declaration" and field(syntax, "alias"):
            context.module.imports[text(field(syntax, "alias"))].append((text(field(syntax, "name")),))
        elif kind in ("const_item", "static_item"):
            name = f"{context.module.name}::{text(field(syntax, 'name'))}"
            item = Global(self._shared(name, syntax, context), context, syntax, attributes)
            self.globals.append(item)
            self._declare(syntax, item, context, owner)
        elif kind == "type_item":
            self._declare(syntax, Alias(syntax, context), context, owner)
        elif kind == "macro_definition":
            self.macros[item_name(syntax)].append(syntax)
        elif kind in ("foreign_mod_item", "expression_statement"):
            self.collect(parts(field(syntax, "body") or syntax), context, owner)
        elif kind == "macro_invocation":
            self._macro_call(syntax, context, owner)
        elif syntax.is_error:
            self.collect([each for each in parts(syntax) if each.type in ITEMS], context, owner)
            self.unparsed.append((syntax, context))

    def _shared(self, name: str, at: Syntax, context: Context) -> Variable[Type]:
        return self.graph.share(Variable(name, path=context.path, line=context.line(at)))

    def _macro_call(self, syntax: Syntax, context: Context, owner: Impl | Record | None) -> None:
        """Many macros wrap plain items, as `cfg_if!` and `thread_local!` do."""
        tokens = part(syntax, "token_tree")
        if text(field(syntax, "macro")) == "include":
            path = posixpath.normpath(
                posixpath.join(posixpath.dirname(context.path), text(tokens).strip('()" '))
            )
            if path in self.sources and path not in self.modules:
                self._file(context._replace(path=path, first_row=0))
                return
        fragments, is_whole = wrapped_items(syntax)
        for each in fragments:
            self.collect(parts(each.root), context._replace(first_row=context.line(each.tokens) - 1), owner)
        if unparsed := field(syntax, "macro") if is_whole else syntax:
            self.unparsed.append((unparsed, context))

    def _module(self, syntax: Syntax, attributes: list[Attribute], context: Context) -> None:
        name, outer = item_name(syntax), context.module
        paths = [each.arguments.strip('"') for each in attributes if each.name == "path"]
        if body := field(syntax, "body"):
            module = self.new_module(f"{outer.name}::{name}", outer, outer.target)
            self._declare(syntax, module, context, None)
            self.inline_modules.append((module, attributes))
            folder = posixpath.join(context.folder, paths[0] if paths else name)
            self.collect(parts(body), context._replace(module=module, folder=folder))
            return
        base = posixpath.dirname(context.path) if self.modules.get(context.path) is outer else context.folder
        candidates = [posixpath.join(base, path) for path in paths]
        if not paths or any(each.name == "cfg_attr" for each in attributes):
            candidates += (posixpath.join(context.folder, name + ending) for ending in (".rs", "/mod.rs"))
        for path in (path for path in map(posixpath.normpath, candidates) if path in self.sources):
            if path not in self.modules:
                folder = (
                    posixpath.dirname(path) if paths or path.endswith("/mod.rs") else path.removesuffix(".rs")
                )
                module = self.new_module(f"{outer.name}::{name}", outer, outer.target)
                self._file(Context(path, module, context.build, folder))
            self._declare(syntax, self.modules[path], context, None)

    def _use(self, syntax: Syntax | None, prefix: tuple[str, ...], module: Module, is_public: bool) -> None:
        if syntax is None:
            return
        if syntax.type == "scoped_use_list":
            self._use(field(syntax, "list"), prefix + segments(field(syntax, "path")), module, is_public)
        elif syntax.type == "use_list":
            for each in parts(syntax):
                self._use(each, prefix, module, is_public)
        elif syntax.type == "use_wildcard":
            module.globs.append((prefix + segments(first_part(syntax)), is_public))
        else:
            path = prefix + segments(field(syntax, "path") if syntax.type == "use_as_clause" else syntax)
            path = path[:-1] if len(path) > 1 and path[-1] == "self" else path
            name = text(field(syntax, "alias")) or path[-1]
            module.imports[name].append(path)
            module.public.update([name] if is_public else [])

    def _new_record(
        self, name: str, kind: str, syntax: Syntax, attributes: list[Attribute], context: Context
    ) -> Record:
        built, used = (self.graph.node(name, context.path, context.line(syntax), "type") for _ in range(2))
        self.records.append(record := Record(name, kind, context, attributes, built, used))
        return record

    def _record(self, syntax: Syntax, attributes: list[Attribute], context: Context) -> None:
        name, kind, body = text(field(syntax, "name")), RECORDS[syntax.type], field(syntax, "body")
        # Two definitions of one name are `cfg` alternatives, and share their `impl` blocks.
        record = next((each for each in context.module.items[name] if isinstance(each, Record)), None)
        if record is None:
            record = self._new_record(f"{context.module.name}::{name}", kind, syntax, attributes, context)
            self._declare(syntax, record, context, None)
            record.context = context.with_types({"Self": record.type})
        written = (each for each in parts(field(syntax, "type_parameters")) if "lifetime" not in each.type)
        record.parameters = [text(field(each, "name") or each) for each in written]
        if kind == "trait":
            record.bounds += parts(field(syntax, "bounds"))
            self.collect(parts(body), record.context, record)
        elif kind == "enum":
            for each, own in with_attributes(parts(body)):
                short = text(field(each, "name"))
                variant = self._new_record(f"{record.name}::{short}", "variant", each, own, record.context)
                variant.enum, variant.built, variant.used = record, record.built, record.used
                record.members[short].append(variant)
                self._fields(variant, field(each, "body"), context)
        else:
            self._fields(record, body, context)

    def _fields(self, record: Record, body: Syntax | None, context: Context) -> None:
        is_public = False
        listed = parts(body)
        for each, attributes in with_attributes(listed):
            if each.type == "visibility_modifier":
                is_public = text(each) == "pub"
                continue
            name = text(field(each, "name")) if each.type == "field_declaration" else str(len(record.fields))
            kind = field(each, "type") if each.type == "field_declaration" else each
            if kind and name not in record.fields:
                variable = self._shared(f"{record.name}::{name}", each, context)
                record.fields[name] = Field(
                    variable, kind, attributes, is_public or _is_public(each) or bool(record.enum)
                )
            is_public = False

    def _function(
        self, syntax: Syntax, attributes: list[Attribute], context: Context, owner: Impl | Record | None
    ) -> None:
        name_syntax, body = field(syntax, "name") or syntax, field(syntax, "body")
        name, prefix = item_name(syntax), context.module.name
        if isinstance(owner, Impl):
            prefix += "::" + item_name(owner.syntax)
        elif owner:
            prefix = owner.name
        if is_test(attributes):
            context = context.for_tests()
        node = Node(
            f"{prefix}::{name}", context.path, context.line(name_syntax), context.line(syntax, True), "rust"
        )
        node.kind = "function" if body else "junction"
        first = next(
            (each for each in parts(field(syntax, "parameters")) if each.type != "attribute_item"), None
        )
        is_method = first is not None and (
            first.type == "self_parameter" or text(field(first, "pattern")) == "self"
        )
        function = Function(
            node=node,
            entry=self.graph.gate(node, context.build.condition),
            name=name,
            context=context,
            syntax=syntax,
            body=body,
            attributes=attributes,
            is_public=_is_public(syntax),
            receiver=("&mut self" if re.search(r"&.*\bmut\b", text(first)) else "self") if is_method else "",
            owner=owner,
        )
        self.functions.append(function)
        self._declare(syntax, function, context, owner)
        if syntax.has_error and not (body and body.has_error):
            self.unparsed.append((syntax, context))
