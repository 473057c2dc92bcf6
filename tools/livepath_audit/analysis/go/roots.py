"""Where Go programs start: `main`, `init`, tests, entries and a library's API, and what templates call."""

import re
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.analysis.facts import UNKNOWN, Node, Setting, Slot
from livepath_audit.analysis.go.model import (
    Container,
    Field,
    File,
    Foreign,
    Function,
    Global,
    Member,
    Named,
    Package,
    Signature,
    Type,
    is_exported,
)
from livepath_audit.analysis.go.program import Program
from livepath_audit.analysis.go.types import Required
from livepath_audit.analysis.native.graph import SETTINGS_CLASS, names_symbol
from livepath_audit.errors import SourceError
from livepath_audit.project.paths import joined
from livepath_audit.project.roles import Role
from livepath_audit.syntax.go.grammar import TEST
from livepath_audit.syntax.native.closure import reachable

_TEMPLATE_FILE = re.compile(
    r"(?i)\.(?:html?|gohtml|go?te?mpl|te?mpl|tpl|gotxt|txt|xml|ya?ml|md|jet|qtpl|eml|sql)$"
)
_ACTION = re.compile(r"(?s)\{\{.{0,1000}?\}\}")
_CALLED_FROM_ELSEWHERE = re.compile(r"(?m)^//(?:export|go:linkname|go:wasmexport) +(\w+)")


def add_roots(program: Program) -> None:
    loaded = _promote_imported(program)
    for file in program.files:
        _add_own_roots(program, file)
    project = program.project
    with_programs = {program.module_of(each.path) for each in program.files if _is_program(program, each)}
    used = {
        program.module_of(each.files[0].path)
        for file in program.files
        for each in file.imports.values()
        if not isinstance(each, tuple)
        and program.module_of(each.files[0].path) != program.module_of(file.path)
        if project.role(file.path) is Role.PRODUCTION
    }
    for package in program.packages.values():
        module = program.module_of(package.files[0].path)
        is_library = project.library or (project.config.discover and module not in with_programs | used)
        if package.name == "main":  # With no `main` function, it is built as a plug-in.
            is_library = project.config.discover and "main" not in package.members
        elif "internal" in package.folder.split("/"):
            is_library = False
        elif not is_library and project.config.discover and package not in loaded:
            is_library = _is_documented(program, package)
        if is_library:
            _expose(
                program,
                [e for name, each in package.members.items() if is_exported(name) for e in each],
                "api",
            )
    for spec in project.config.entry:
        _add_entry(program, spec)
    _add_reflected_calls(program)


def _is_program(program: Program, file: File) -> bool:
    has_main = file.package.name == "main" and any(each.name == "main" for each in file.functions)
    return has_main and program.project.role(file.path) is Role.PRODUCTION


def _promote_imported(program: Program) -> set[Package]:
    """Only its name makes a Go file a test, so a package that production imports is production code."""
    project = program.project

    def imported(file: File) -> Iterator[File]:
        for package in (file.package, *file.imports.values(), *file.merged):
            if not isinstance(package, tuple):
                yield from (
                    e
                    for e in package.files
                    if not e.path.endswith("_test.go") and "go:build ignore" not in e.code
                )

    files = reachable((each for each in program.files if _is_program(program, each)), imported)
    for file in files:
        project.set_role(file.path, Role.PRODUCTION)
    return {each.package for each in files}


def _is_documented(program: Program, package: Package) -> bool:
    """Whether a README shows how to import a package, as for the client that a service offers."""
    module = program.module_of(package.files[0].path)
    path = joined(
        program.modules.get(module, "?"), "." + f"/{package.folder}".removeprefix(f"/{module}".rstrip("/"))
    )
    for folder in (package.folder, module):
        with suppress(SourceError):
            if f'"{path}"' in program.project.read_text(joined(folder, "README.md")):
                return True
    return False


def _add_own_roots(program: Program, file: File) -> None:
    graph, role = program.graph, program.project.role(file.path)
    if role is not Role.PRODUCTION:
        graph.root(file.node, "module", role)
        graph.edge(file.node, file.package.loaded, 1)
    preamble = file.code.partition('import "C"')[0] if "C" in file.imports else ""
    for name in dict.fromkeys(re.findall(r"\b(\w+)\([^;{]*\)\s*;", preamble.partition("{")[2])):
        for node in program.c_functions.get(name, ()):
            graph.edge(file.node, node, 1, "the C code of a cgo file names it")
    marked = set(_CALLED_FROM_ELSEWHERE.findall(file.code))
    for function in file.functions:
        is_plain = function.syntax.type == "function_declaration"
        if is_plain and function.name == "init":
            graph.edge(file.node, function.entry, function.node.line)
        elif is_plain and function.name == "main" and file.package.name.endswith(("main", ".go")):
            if role is not Role.PRODUCTION or program.project.config.discover:
                _root(program, function, "main", role, function.node)
        elif role is not Role.PRODUCTION and re.match(
            "Test|Fuzz|Example|Benchmark|Set[uU]p|TearDown", function.name
        ):
            if TEST.fullmatch(function.name) or function.name.startswith("Example"):
                graph.root_function(function, "test", role)
            else:  # It runs around the tests, or apart from them.
                graph.hidden_call(file.node, function)
        elif function.name in marked:
            graph.hidden_call(
                file.node, function, "a directive lets code in another language or package call it"
            )


def _root(program: Program, function: Function, kind: str, role: Role, node: Node) -> None:
    program.graph.root(node, kind, role)
    for parameter in function.parameters:
        program.graph.store(parameter, UNKNOWN, function.node)
    program.graph.edge(node, function.file.package.loaded, function.node.line)


def _expose(program: Program, members: list[Member], kind: str) -> None:
    """Make API of these, and of all that their users can get hold of."""
    graph, start = program.graph, program.graph.start
    for item in reachable(members, lambda each: _offered_by(program, each)):
        file = item.declarations[0][0] if isinstance(item, Named) else item.file
        if program.project.role(file.path) is not Role.PRODUCTION:
            continue
        if isinstance(item, Function):
            _root(program, item, kind, Role.PRODUCTION, item.entry)
        elif isinstance(item, Global):
            graph.edge(start, file.package.loaded, 1)
            graph.expose(item.variable, file.node)
            graph.store(item.variable, UNKNOWN, file.node)
        else:
            _expose_type(program, item, file)


def _expose_type(program: Program, named: Named, file: File) -> None:
    """Users may make its zero value and fill it in. A field of a type named like `Options` is a setting."""
    graph, own = program.graph, named.name.rpartition(".")[2]
    program.mark(named, "boxed", file.node, 1)
    program.zero_fields(program.resolve(named), list(named.fields), file.node)
    for name, member in program.members(named).items():
        if isinstance(member, Required) and is_exported(name):
            program.call_member(file.node, name, member, "")
        elif isinstance(member, Field) and is_exported(name):
            variable = member.variable
            graph.expose(variable, file.node)
            is_setting = SETTINGS_CLASS.search(own) and isinstance(variable.term, Slot)
            graph.store(
                variable, Setting(f"{own}.{name}", variable.term) if is_setting else UNKNOWN, file.node
            )


def _offered_by(program: Program, item: Member) -> Iterator[Member]:
    if isinstance(item, Named):
        for name, member in program.members(item).items():
            if is_exported(name):
                yield from member if isinstance(member, list) else ()
                yield from _types_in(
                    member.variable.type
                    if isinstance(member, Field)
                    else member.signature
                    if isinstance(member, Required)
                    else None
                )
        yield from _types_in(item.base)
    else:
        yield from _types_in(item.signature if isinstance(item, Function) else item.variable.type)


def _types_in(kind: Type) -> Iterator[Named]:
    if isinstance(kind, Named):
        yield kind
    elif isinstance(kind, Container | Signature):
        inner = (kind.element, kind.key) if isinstance(kind, Container) else (*kind.parameters, *kind.results)
        yield from (named for each in inner for named in _types_in(each))


def _add_entry(program: Program, spec: str) -> None:
    """A file stands for its `main`, or else for what it exports."""
    path, _, symbol = spec.partition("::")
    files = [each for each in program.files if each.path == joined("", path)]
    symbol = symbol if files else spec
    functions = [each for file in files or program.files for each in file.functions]
    found: list[Member] = [
        e for e in functions if names_symbol(e.node.name.replace(".", "::"), symbol or "main")
    ]
    for file in files if not found else ():
        wanted = (
            each
            for name, each in file.package.members.items()
            if (name == symbol if symbol else is_exported(name))
        )
        found = [
            e
            for each in wanted
            for e in each
            if (e.declarations[0][0] if isinstance(e, Named) else e.file) is file
        ]
    if found:
        program.graph.facts.matched.add(spec)
    functions = [each for each in found if isinstance(each, Function)] if symbol else []
    for function in functions:
        _root(program, function, "entry", Role.PRODUCTION, function.node)
    _expose(program, [each for each in found if each not in functions], "entry")


def _add_reflected_calls(program: Program) -> None:
    """A template calls the methods and fields that it names, and `reflect` may call any exported method."""
    graph, project = program.graph, program.project
    for named in program.named:  # ent's generator calls the methods of a schema.
        if Foreign("entgo.io/ent") in program.resolve(named).embedded:
            program.mark(named, "handed", graph.start, 1)
    texts = []
    if any(re.search(r'/template"|\.HTML\(|\.Render\(', each.code) for each in program.files):
        for path in filter(_TEMPLATE_FILE.search, project.files):
            with suppress(SourceError):
                texts += (
                    [project.read_text(path)]
                    if project.role(path) is Role.PRODUCTION or not path.endswith(".md")
                    else []
                )
    sources = [(graph.start, each) for each in texts] + [(each.node, each.code) for each in program.files]
    for place, code in sources:
        names = re.findall(
            r"\.([A-Z]\w*)", " ".join(_ACTION.findall(code)) if place is graph.start else _in_strings(code)
        )
        for name in dict.fromkeys([*names, *re.findall(r'MethodByName\("(\w+)"\)', code)]):
            graph.edge(place, program.call_through(False, name), 1, "a template or a string names it")
            for variable in program.fields_by_name.get(name, ()):
                graph.expose(variable, place)
    for function in (each for file in program.files if '"reflect"' in file.code for each in file.functions):
        if re.search(rb'\.Method\(\w|\.MethodByName\([^"]', function.syntax.text or b""):
            for named in program.named:
                graph.edge(
                    function.node,
                    program.state(named, "handed"),
                    function.node.line,
                    needs=(program.state(named, "boxed"),),
                )


def _in_strings(code: str) -> str:
    """The actions of the templates that are written in Go's strings."""
    strings = re.findall(r'`[^`]*`|"(?:[^"\\\n]|\\.)*+"', code) if "{{" in code else []
    return " ".join(action for each in strings for action in _ACTION.findall(each))
