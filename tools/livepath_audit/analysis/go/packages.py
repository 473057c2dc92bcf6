"""Groups the files into packages, and lists what each declares."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress

from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.go import tags
from livepath_audit.analysis.go.model import (
    File,
    Foreign,
    Function,
    Global,
    Named,
    Package,
    Type,
    is_exported,
)
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import Graph, Variable
from livepath_audit.errors import SourceError
from livepath_audit.project.paths import joined, parents
from livepath_audit.project.roles import Role, is_foreign
from livepath_audit.syntax.go.grammar import (
    DECLARED,
    bare,
    imports_in,
    names_of,
    own_name,
    package_name,
    parse_code,
    receiver_name,
    usual_name,
)
from livepath_audit.syntax.go.platforms import constraint_of
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, first_error, parts, text

_STANDARD = re.compile(
    r"\w+$|(?:net|os|io|go|log|math|path|sync|text|html|crypto|encoding|database|container)/"
)
_IMPORTS_TESTING = re.compile(r'(?m)^(?:import)?\s+"testing"$')
_APART = re.compile(r"\(?(?:ignore|generate|mage|tools)\b[^|]*")
_NOT_BUILT = re.compile(r"(?:^|/)(?:vendor/[^/]+/|testdata/|[_.])")


def is_built(path: str) -> bool:
    """Whether the go command takes a file for part of the module."""
    return not _NOT_BUILT.search(path)


class Packages:
    def __init__(self, graph: Graph, units: Mapping[str, str]) -> None:
        self.graph, self.project = graph, graph.project
        self.packages: dict[tuple[str, str], Package] = {}
        self.files: list[File] = []
        self.named: list[Named] = []
        # The import path of each module's folder, and the reverse.
        self.modules: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        # For the folder of a go.mod or go.work, the folders that its `replace` puts in place of modules.
        self._replaced: dict[str, dict[str, str]] = defaultdict(dict)
        # The files that count as tests only because they import `testing`.
        self.test_helpers: set[str] = set()
        self._read_modules()
        constraints = {path: constraint_of(code) for path, code in units.items() if is_built(path)}
        built = tags.built_with(self.project) if any(constraints.values()) else set()
        for path, constraint in constraints.items():
            self._add_file(path, units[path], constraint, built)
        # A `main` package that shares a folder with another is a script, which some build tag sets apart.
        ordered = sorted(self.packages.values(), key=lambda each: each.name != "main")
        self._importable = {p.folder: p for p in ordered if not p.name.endswith(("_test", ".go"))}
        for file in self.files:
            self._add_imports(file)
            self._declare_types(file)
        for file in self.files:
            self._declare_values(file)

    def _read_modules(self) -> None:
        for path in (
            p for p in self.project.files if posixpath.basename(p) in ("go.mod", "go.work") and is_built(p)
        ):
            with suppress(SourceError):
                code, folder = re.sub(r"//.*", "", self.project.read_text(path)), posixpath.dirname(path)
                if name := re.search(r'(?m)^\s*module\s+"?([^\s"]+)', code):
                    self.modules[folder], self._folders[name[1]] = name[1], folder
                for old, new in re.findall(r"([^\s(]+)(?: +v\S+)? *=> *(\.\S*)", code.replace('"', "")):
                    self._replaced[folder][old] = joined(folder, new)

    def module_of(self, path: str) -> str:
        return next((each for each in parents(path) if each in self.modules), "")

    def _add_file(self, path: str, code: str, constraint: str, built: set[str]) -> None:
        root, folder = parse_code(code), posixpath.dirname(path)
        name = package_name(root)
        # `go run` or `go generate` runs such a file by itself.
        is_apart = bool(_APART.fullmatch(constraint))
        role = self.project.role(path)
        # A file that imports `testing` helps tests, unless production turns out to import it.
        is_for_tests = path.endswith("_test.go") or (name != "main" and _IMPORTS_TESTING.search(code))
        if is_for_tests or (is_apart and role is Role.PRODUCTION):
            self.test_helpers.add(path)
            self.project.set_role(path, Role.TEST if is_for_tests else Role.SUPPORT)
        key = (folder, path if is_apart and "ignore" in constraint else name)
        shown = folder.replace("/", ".") or name
        if key not in self.packages:
            self.packages[key] = Package(folder, key[1], self.graph.node(shown, path, 1))
        node = Node(shown, path, 1, code.count("\n") + 1, self.graph.language, "module")
        is_free = is_apart or path.endswith("_test.go")
        condition = terms.TRUE if is_free else tags.condition_of(constraint, built)
        file = File(
            path, code, root, self.packages[key], node, condition, not is_foreign(path, code), is_apart
        )
        self.files.append(file)
        file.package.files.append(file)
        if not (path.endswith("_test.go") or is_apart):
            self.graph.edge(file.package.loaded, self.graph.gate(node, condition), 1)
        if root.has_error:
            self.graph.check_braces(path, bare(code), first_error(root).start_point[0] + 1)

    def _package_at(self, import_path: str, file: File) -> Package | None:
        if import_path.startswith("."):
            return self._importable.get(joined(file.package.folder, import_path))
        own = self.module_of(file.path)
        folders = {old: new for each in self._replaced.values() for old, new in each.items()} | self._folders
        for folder in parents(file.path):
            folders |= self._replaced.get(folder, {})
        folders |= {self.modules[own]: own} if own in self.modules else {}
        for prefix in (import_path, *parents(import_path)):
            if prefix in folders:
                return self._importable.get(joined(folders[prefix], "." + import_path[len(prefix) :]))
        if own in self.modules or _STANDARD.match(import_path):
            return None
        # With no go.mod above it, the tree is some part of what the import paths describe.
        names = import_path.split("/")
        tails = ("/".join(names[start:]) for start in range(1, len(names)))
        found = next((self._importable[each] for each in tails if each in self._importable), None)
        top = self._importable.get("")
        return found or (top if top and usual_name(import_path) == top.name else None)

    def _add_imports(self, file: File) -> None:
        for alias, path, spec in imports_in(file.root):
            package = self._package_at(path, file)
            if package:
                self.graph.edge(file.node, package.loaded, spec.start_point[0] + 1)
            if alias == ".":
                file.merged.append(package or Foreign(path))
            else:
                file.imports[alias or (package.name if package else usual_name(path))] = package or Foreign(
                    path
                )

    def _declare_types(self, file: File) -> None:
        for declaration in (each for each in parts(file.root) if each.type == "type_declaration"):
            for spec in parts(declaration):
                members = file.package.members[text(field(spec, "name"))]
                if members and isinstance(members[0], Named):
                    members[0].declarations.append((file, spec))
                else:
                    members.append(self.new_type(f"{file.node.name}.{text(field(spec, 'name'))}", file, spec))

    def new_type(self, name: str, file: File, syntax: Syntax) -> Named:
        self.named.append(Named(name, [(file, syntax)]))
        return self.named[-1]

    def _declare_values(self, file: File) -> None:
        members = file.package.members
        for declaration in descendants(file.root, (*DECLARED, "var_declaration", "const_declaration")):
            if declaration.type in DECLARED:
                function = self.new_function(file, declaration)
                if (
                    (owner := receiver_name(declaration))
                    and members[owner]
                    and isinstance(kind := members[owner][0], Named)
                ):
                    kind.methods[function.name].append(function)
                elif function.name != "init":
                    members[function.name].append(function)
                continue
            model = declaration
            for iota, spec in enumerate(descendants(declaration, ("var_spec", "const_spec"))):
                model = spec if field(spec, "value") or spec.type == "var_spec" else model
                for name in names_of(spec):
                    variable = Variable[Type](
                        f"{file.node.name}.{text(name)}", path=file.path, line=name.start_point[0] + 1
                    )
                    members[text(name)].append(Global(self.graph.share(variable), file, spec, model, iota))

    def new_function(self, file: File, syntax: Syntax) -> Function:
        name, at = own_name(syntax) or ("", syntax)
        is_public = all(map(is_exported, name.split("."))) and file.package.name != "main"
        node = Node(
            f"{file.node.name}.{name}",
            file.path,
            at.start_point[0] + 1,
            syntax.end_point[0] + 1,
            self.graph.language,
            public=is_public and "internal" not in file.package.folder.split("/"),
        )
        entry, body = self.graph.gate(node, file.condition), field(syntax, "body")
        function = Function(
            name=text(at), node=node, entry=entry, syntax=syntax, body=body, is_public=is_public, file=file
        )
        file.functions.append(function)
        return function
