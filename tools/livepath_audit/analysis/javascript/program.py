"""The files of a JavaScript program, each walked once something loads it."""

import re
from contextlib import suppress

from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.javascript.flow.values import At, Call, Obj, Ref, fixed
from livepath_audit.analysis.javascript.modules import Resolver
from livepath_audit.analysis.javascript.walk.body import Walk
from livepath_audit.analysis.javascript.walk.state import Module, Modules
from livepath_audit.analysis.javascript.walk.statements import declared_by
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role, is_foreign
from livepath_audit.syntax.javascript.grammar import COMPONENTS, TYPESCRIPT, bare, checked_source, parse_code
from livepath_audit.syntax.javascript.names import module_name
from livepath_audit.syntax.native.nodes import first_error, parts

# In a tree with more characters than this, a set holds fewer literals.
_LARGE, _FEWER_LITERALS = 1_000_000, 4
_ACCESSOR = re.compile(r"\b[gs]et\s+[\"']?([\w$#]+)[\"']?\s*\(")
_PROVIDED = re.compile(
    r"\b(?:provide\s*:|(?:re)?bind\w*(?:<\w+>)?\(|override\w*\(|register\w*\()\s*([A-Z]\w*)"
)
# Only a line with no indent is sure to run, whatever the user sets.
_SETS_VARIABLE = re.compile(r"(?m)^process\.env\.(\w+)\s*(?:\|\||\?\?)?=[^=]")
_SET_BY_SCRIPT = re.compile(r"\b([A-Z]\w+)=(?!0\b|false\b|\$)\S")
_IS_MODULE = re.compile(
    r"(?m)^\s*(?:import\s*[\w{*\"']|export\s*[\w{*=])|\brequire\(|\bmodule\.exports\b|^exports\."
)
_COMMONJS = re.compile(r"\bmodule\s*\.\s*exports\b|(?m:^\s*(?:exports\.|export\s*=))")


def _may_be_script(code: str) -> bool:
    """Whether it is no module, or is written to work in a page too."""
    return not _IS_MODULE.search(code) or bool(re.search(r"\btypeof (?:module|exports|require)\b", code))


class Program(Modules):
    def __init__(self, graph: Graph, resolver: Resolver) -> None:
        super().__init__(graph)
        self.resolver, self.modules = resolver, dict[str, Module]()
        shipped = [
            code for path, code in resolver.sources.items() if graph.project.role(path) is not Role.TEST
        ]
        self.accessors = {name for code in resolver.sources.values() for name in _ACCESSOR.findall(code)}
        self.most_literals = _FEWER_LITERALS if sum(map(len, shipped)) > _LARGE else self.most_literals
        self.steps_left += sum(map(len, resolver.sources.values())) // 2
        self.replaced = {name for code in shipped for name in _PROVIDED.findall(code)}
        running = (code for p, code in resolver.sources.items() if graph.project.role(p) is Role.PRODUCTION)
        self.settings.assigned = {name for code in running for name in _SETS_VARIABLE.findall(code)}
        for package in resolver.packages.values():
            self.settings.assigned.update(_SET_BY_SCRIPT.findall(package.scripts.get("start", "")))
        for path, code in resolver.sources.items():
            if graph.project.role(path) is not Role.TEST and _may_be_script(code):
                self.read(path)

    def read(self, path: str) -> Module:
        """Parse a source file, or a page or script of another kind that holds JavaScript."""
        if path in self.modules:
            return self.modules[path]
        project, is_listed = self.graph.project, path in self.resolver.sources
        code = self.resolver.sources.get(path, "")
        with suppress(SourceError):
            code = code if is_listed else checked_source(project.read_bytes(path))
        root, name = parse_code(path, code), module_name(path) if is_listed else path
        language = "typescript" if path.lower().endswith(TYPESCRIPT) else "javascript"
        node = Node(name, path, 1, code.count("\n") + 1, language, "module")
        is_esm = path.endswith(COMPONENTS) or any(
            e.type in ("import_statement", "export_statement") for e in parts(root)
        )
        namespace = Obj("module" if is_esm else "plain", name, path, 1)
        value = fixed(namespace) if is_esm and not _COMMONJS.search(code) else self.variable()
        is_replaced = re.search(r"(?m)^module\.exports\s*=", code) and not re.search(
            r"(?<![.\w])exports\b", code
        )
        if not (value.cell.is_fixed or is_replaced):
            self.assign(value, fixed(namespace), self.always)
        is_test = project.role(path) is Role.TEST
        lists_guards = is_listed and not is_foreign(path, code)
        is_script = not (is_esm or is_test) and _may_be_script(code)
        module = Module(
            path, code, root, node, namespace, value, is_esm, is_script, is_listed, lists_guards, is_test
        )
        self.modules[path] = module
        if is_script:
            self.script_names.update(name for each in parts(root) for name in declared_by(each))
        if root.has_error and is_listed and any(each.is_error for each in (root, *parts(root))):
            self.graph.check_braces(path, bare(code), first_error(root).start_point[0] + 1)
        return module

    def module(self, path: str) -> Module:
        module = self.read(path)
        if not module.is_walked:
            module.is_walked = True
            Walk(self, module, module.node, module.scope).walk_file()
        return module

    def walk_the_rest(self) -> None:
        """Code that nothing reaches is walked too, for its guards and for the calls between its functions."""
        for path in self.resolver.sources:
            self.module(path)
        for module in list(self.modules.values()):
            for function in module.functions:  # Walking one adds those inside it.
                if function.bases and not function.instance:
                    self.construct(
                        function,
                        Call(At(function.node, function.line), "", [], self.variable()),
                        Ref(function),
                    )
                self.start(function)
                self.propagate()

    def finish(self) -> None:
        self.propagate()
        if built := [
            path for path in self.resolver.units if path not in self.resolver.sources and path.endswith("js")
        ]:
            more = f" and {len(built) - 1} more" * (len(built) > 1)
            self.graph.facts.notes.append(
                f"Minified, vendored or compiled JavaScript was left out: {built[0]}{more}."
            )
        self.finish_stores(self.settings.stores())
        for _, module in sorted(self.modules.items()):
            if module.is_listed:
                own = [each.node for each in module.functions if each.node.kind == "function"]
                self.graph.facts.nodes += [module.node, *own]
