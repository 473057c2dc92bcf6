"""Where Go programs start: `main`, `init`, tests, entries and a library's API, and what templates call."""

import re
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.analysis.facts import UNKNOWN, Node, Setting, Slot
from livepath_audit.analysis.go.model import (
    Container,
    Field,
    File,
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
from livepath_audit.analysis.go.reflection import add_reflected_calls
from livepath_audit.analysis.go.types import Required
from livepath_audit.analysis.native.graph import SETTINGS_CLASS, names_symbol
from livepath_audit.errors import SourceError
from livepath_audit.project.paths import joined
from livepath_audit.project.roles import Role, conventional_role
from livepath_audit.syntax.go.grammar import TEST
from livepath_audit.syntax.native.closure import reachable

_HELPS_BUILD = re.compile(r"(?:^|/)(?:internal|tools?|scripts?|hack|\w*gen|generate|generator)(?:/|\.go$)")
_CALLED_FROM_ELSEWHERE = re.compile(r"(?m)^//(?:export|go:linkname|go:wasmexport) +(\w+)")


def add_roots(program: Program) -> None:
    programs = [each for each in program.files if _is_program(program, each)]
    libraries = list(_libraries(program, programs, _promote_imported(program, programs)))
    files = (file for each in libraries for file in each.files)
    _promote_imported(program, [e for e in files if program.project.role(e.path) is Role.PRODUCTION])
    for file in program.files:
        _add_own_roots(program, file)
    for package in libraries:
        exported = [e for name, each in package.members.items() if is_exported(name) for e in each]
        _expose(program, exported, "api")
        _offer_errors(program, package)
    for spec in program.project.config.entry:
        _add_entry(program, spec)
    add_reflected_calls(program)


def _libraries(program: Program, programs: list[File], loaded: set[Package]) -> Iterator[Package]:
    """The packages whose exports are roots. `loaded` has those that the programs import."""
    project = program.project
    public = [
        e for e in program.packages.values() if e.name != "main" and "internal" not in e.folder.split("/")
    ]
    # A generator that imports none of a module's public packages does not make it an application.
    shipped = [each for each in programs if not _HELPS_BUILD.search(each.path)]
    shipped += [each.files[0] for each in public if each in loaded]
    applications = {program.module_of(each.path) for each in shipped}
    # Nor does any program, if none imports the functions in the module's top folder.
    applications -= {
        package.folder
        for package in public
        if package not in loaded
        for file in package.files
        if project.role(file.path) is Role.PRODUCTION and any(each.is_public for each in file.functions)
    }
    for package in public:
        is_offered = program.module_of(package.files[0].path) not in applications or (
            package not in loaded and _is_documented(program, package)
        )
        if project.library or (project.config.discover and is_offered):
            yield package
    for package in program.packages.values() if project.config.discover else ():
        if package.name == "main" and "main" not in package.members:  # It is built as a plug-in.
            yield package


def _offer_errors(program: Program, package: Package) -> None:
    """A library's user may ask an error for any exported method, whatever its type is called."""
    for named in (each for members in package.members.values() for each in members):
        if isinstance(named, Named) and "Error" in named.methods:
            needs = (program.state(named, "boxed"),)
            program.graph.edge(package.loaded, program.state(named, "handed"), 1, needs=needs)


def _is_program(program: Program, file: File) -> bool:
    has_main = file.package.name == "main" and any(each.name == "main" for each in file.functions)
    return has_main and program.project.role(file.path) is Role.PRODUCTION


def _promote_imported(program: Program, start: list[File]) -> set[Package]:
    """Only its name makes a Go file a test, so a package that production imports is production code."""
    project = program.project

    def imported(file: File) -> Iterator[File]:
        for package in (file.package, *file.imports.values(), *file.merged):
            if not isinstance(package, tuple):
                yield from (e for e in package.files if not (e.path.endswith("_test.go") or e.is_apart))

    files = reachable(start, imported)
    for path in (each.path for each in files):
        # A file that the `tests` setting lists keeps its role.
        if path in program.test_helpers or conventional_role(path) is not Role.PRODUCTION:
            project.set_role(path, Role.PRODUCTION)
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
        elif is_plain and function.name == "main" and file.package.name in ("main", file.path):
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
