"""Where C and C++ programs start: `main`, tests, entries, the public API, and Python."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from livepath_audit.analysis.cpp import conventions
from livepath_audit.analysis.cpp.model import File, Function, Scope
from livepath_audit.analysis.cpp.names import category, class_behind, class_of
from livepath_audit.analysis.cpp.program import Program
from livepath_audit.analysis.facts import ANY_MODULE, UNKNOWN, Export, Node, Setting, Term
from livepath_audit.analysis.native.graph import SETTINGS_CLASS, names_symbol
from livepath_audit.project.roles import Role
from livepath_audit.syntax.cpp.conventions import BINDING_BLOCK, MAIN, TEST_BLOCK
from livepath_audit.syntax.cpp.declarators import specifiers
from livepath_audit.syntax.cpp.includes import is_c, is_header, shared_folders
from livepath_audit.syntax.cpp.repair import BLOCK, block_macro
from livepath_audit.syntax.native.nodes import WORD

_INTERNAL = re.compile(r"(?:^|::|/)(?:details?|internal|impl|private)(?:::|/)")
_FOREIGN_ENTRY = re.compile(r"DllMain|JNI_OnLoad|Java_\w+|luaopen_\w+|napi_register_module\w*")


def _module_name(written: str) -> str:
    """A macro such as TORCH_EXTENSION_NAME leaves the name to the build."""
    return ANY_MODULE if re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", written) else written


class Roots:
    """Adds the roots. To expose a declaration is to make it API, which outside code may use in any way."""

    def __init__(self, program: Program, files: dict[str, File]) -> None:
        self.program, self.files, self.graph = program, files, program.graph
        self.project, self.facts = program.graph.project, program.graph.facts
        self._exposed: set[Function | Scope] = set()

    def add(self) -> None:
        for file in self.files.values():
            self.graph.run_at_start(file.module, file.role)
        for function in self.program.functions:
            if function.body:
                self._discover(function)
        self._export_bindings()
        headers = self._public_headers()
        for function in (*self._declared_in(headers), *self._exported()):
            function.node.public = True
            if self.project.library:
                self._expose(function, "api")
        if self.project.library:
            self._expose_headers(headers, "api")
        for spec in self.project.config.entry:
            self._entry(spec)

    def _discover(self, function: Function) -> None:
        file, name = function.context.file, function.name
        is_production = file.role is Role.PRODUCTION
        if name.startswith(BLOCK):
            self._block(function, *block_macro(name))
        elif function.node.name in MAIN:
            if not is_production or self.project.config.discover:
                self.graph.root_function(function, "main", file.role)
        elif name.startswith("PyInit_"):
            self.program.modules.append((file, name.removeprefix("PyInit_"), function.node))
        elif not is_production and conventions.HARNESS_HOOK.fullmatch(name) and not function.is_internal:
            self.graph.root_function(function, "test", file.role)
        elif _FOREIGN_ENTRY.fullmatch(name) or function.specifiers & {"constructor", "destructor"}:
            self.graph.hidden_call(file.module, function)
        has_c_linkage = is_c(file.path) or "extern" in function.specifiers
        if has_c_linkage and not function.record and not function.is_internal:
            # For callers in other languages, which know it by its bare name.
            self.facts.exports.append(Export("", name, self.graph.unknown_call(function)))

    def _block(self, function: Function, macro: str, arguments: list[str]) -> None:
        file = function.context.file
        if BINDING_BLOCK.fullmatch(macro):
            self.program.modules.append((file, arguments[0], function.node))
        elif conventions.OPERATOR_BLOCK.fullmatch(macro):
            self.program.modules.append((file, arguments[0], function.node))
            self.graph.edge(file.module, function.node, function.node.line)
        elif TEST_BLOCK.fullmatch(macro):
            self.graph.root(function.node, "test", Role.TEST)
        else:
            doubt = f"the macro {macro}, which is not in the tree, may register it"
            self.graph.edge(
                file.module, function.node, function.node.line, doubt if file.role is Role.PRODUCTION else ""
            )

    def _export_bindings(self) -> None:
        modules = self.program.modules
        has_python = any(
            path.endswith(".py") and self.project.role(path) is Role.PRODUCTION for path in self.project.files
        )
        is_api = self.project.library and not has_python
        for file, name, node in modules:
            self.facts.exports.append(Export(_module_name(name), "", node))
            self.graph.edge(node, self.graph.start, node.line)
            if is_api and file.role is Role.PRODUCTION:
                self.graph.root(node, "api", file.role)
        for file, name, node in self._with_inherited():
            # A helper in another file belongs to the nearest module.
            distance = [(home is file, shared_folders(home.path, file.path)) for home, _, _ in modules]
            nearest = [each[1] for each, how in zip(modules, distance, strict=True) if how == max(distance)]
            self.facts.exports += (Export(_module_name(each), name, node) for each in nearest or [ANY_MODULE])
            is_public = any(each[:1].isalpha() and each.islower() for each in nearest) and name[0] != "_"
            if file.role is Role.PRODUCTION and (is_api or (self.project.library and is_public)):
                self.graph.root(node, "api", file.role)
            elif file.defines_operators and (not has_python or {"aten", "_"}.intersection(nearest)):
                self.graph.edge(file.module, node, node.line, "torch's dispatcher may call it")

    def _with_inherited(self) -> list[tuple[File, str, Node]]:
        """The bindings, and again under each Python class that inherits them."""
        bindings, classes = list(self.program.bindings), self.program.python_classes
        members: dict[str, list[tuple[File, str, Node]]] = defaultdict(list)
        for file, name, node in bindings:
            owner, dot, member = name.rpartition(".")
            members[owner + dot].append((file, member, node))
        for record, prefix in classes.items():
            hidden = {"__init__", *(member for _, member, _ in members[prefix])}
            inherited = (
                each for base in record.with_bases()[1:] if base in classes for each in members[classes[base]]
            )
            bindings += (
                (file, prefix + member, node) for file, member, node in inherited if member not in hidden
            )
        return bindings

    @cached_property
    def _is_python_package(self) -> bool:
        """False for a C++ library that keeps its Python bindings, with their manifest, in a folder."""
        manifests = [path for path in self.project.files if path.endswith(("pyproject.toml", "setup.py"))]
        return bool(self.program.modules) and not (manifests and all("/" in path for path in manifests))

    def _public_headers(self) -> set[str]:
        headers = {
            path for path, file in self.files.items() if is_header(path) and file.role is Role.PRODUCTION
        }
        headers -= {path for path in headers if _INTERNAL.search(path)}
        top = {path for path in headers if path.startswith("include/")}
        if self._is_python_package:
            return top  # The rest is there for the Python package, whose API is Python's.
        sources = {path for path, file in self.files.items() if file.role is Role.PRODUCTION}
        return top or {path for path in headers if "/include/" in path} or headers or sources

    def _exported(self) -> Iterable[Function]:
        """What a macro such as `LIB_API` exports, from whichever header."""
        for function in () if self._is_python_package else self.program.functions:
            if "exported" in function.specifiers and function.context.file.role is Role.PRODUCTION:
                yield function

    def _declared_in(self, paths: set[str]) -> Iterable[Function]:
        for function in self.program.functions:
            offered = paths.intersection(function.declared_in)
            if not offered or not function.is_public or not function.context.scope.is_public:
                continue
            hidden = function.is_internal and not is_header(function.node.path)
            if not (hidden or function.name.startswith(BLOCK) or _INTERNAL.search(function.node.name)):
                yield function

    def _expose_headers(self, paths: set[str], kind: str) -> None:
        for function in self._declared_in(paths):
            self._expose(function, kind)
        anchor = self.graph.start
        for record in self.program.records:
            if record.context and record.context.file.path in paths and record.is_public:
                self._expose_class(record, anchor)
        for data in self.program.data:
            if data.context.file.path in paths and not data.is_field:
                self.graph.edge(anchor, self.graph.contents(data.variable), data.variable.line)
                if not data.is_static and not specifiers(data.syntax) & {"const", "constexpr"}:
                    self.graph.store(data.variable, Setting(data.variable.name, data.variable.term), anchor)
        for file in (self.files[path] for path in sorted(paths)):
            for macros in file.unit.macros.values():
                for name in sorted({name for macro in macros for name in WORD.findall(macro.body)}):
                    for node in self.program.mentioned(name, file):
                        self.graph.edge(file.module, node, macros[0].line, "a public macro names it")

    def _expose(self, function: Function, kind: str) -> None:
        """Callers outside the tree pass anything. An argument that they may leave out is a setting."""
        if function in self._exposed:
            return
        self._exposed.add(function)
        node, record = function.node, function.record
        if self.program.is_virtual(function):
            self.graph.edge(node, self.program.dispatch(function), node.line)
        elif not function.is_defined:
            return
        self.graph.root(function.entry, kind, Role.PRODUCTION)
        for parameter, variable in zip(function.signature, function.parameters, strict=True):
            value: Term = UNKNOWN
            if parameter.omitted:
                self.graph.edge(node, parameter.omitted, node.line)
                value = Setting(f"{node.name}({variable.name})", variable.term)
            self.graph.store(variable, value, node)
            if kind == "entry" and (passed := class_behind(variable.type)):
                self._expose_class(passed, node, makes=not passed.derived)
        if record and "static" not in function.specifiers and kind == "entry":
            self._expose_class(record, node)

    def _expose_class(self, record: Scope, anchor: Node, makes: bool = True) -> None:
        if record in self._exposed or not record.is_class:
            return
        self._exposed.add(record)
        self.graph.edge(anchor, record.built if makes else record.used, anchor.line)
        is_settings = bool(SETTINGS_CLASS.search(record.short_name))
        for data in (each for each in record.all_fields if each.is_public):
            variable = data.variable
            defaulted = data.declarator.value or category(variable.type) == "optional" or is_settings
            self.graph.store(
                variable, Setting(variable.name, variable.term) if defaulted else UNKNOWN, record.used
            )
            self.graph.expose(variable, record.used)
            if inner := class_of(variable.type):
                self._expose_class(inner, anchor)

    def _entry(self, spec: str) -> None:
        path, _, symbol = spec.partition("::")
        if path not in self.files:
            path, symbol = "", spec
        before = len(self.facts.roots)
        if symbol:
            for function in self.program.functions:
                here = not path or path in function.declared_in
                whole_class = (
                    function.record and function.is_public and names_symbol(function.record.name, symbol)
                )
                if here and (names_symbol(function.node.name, symbol) or whole_class):
                    self._exposed.discard(function)
                    self._expose(function, "entry")
        elif mains := [each for each in self.files[path].functions if each.node.name in MAIN]:
            self.graph.root_function(mains[0], "entry", Role.PRODUCTION)
        else:
            self._exposed -= set(self._declared_in({path}))
            self._expose_headers({path}, "entry")
            for file, _, node in (*self.program.modules, *self.program.bindings):
                if file.path == path:
                    self.graph.root(node, "entry", Role.PRODUCTION)
        if len(self.facts.roots) > before:
            self.facts.matched.add(spec)
