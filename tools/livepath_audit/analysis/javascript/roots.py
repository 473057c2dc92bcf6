"""Follows the program from its roots: those of production first, and then the tests and examples."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

from livepath_audit.analysis.facts import Root, Stage, owner
from livepath_audit.analysis.javascript.discovery import Discovery, Start, is_program
from livepath_audit.analysis.javascript.flow.values import At, Function, Level, Obj, Ref, Value, fixed
from livepath_audit.analysis.javascript.program import Program
from livepath_audit.analysis.javascript.unread_settings import unread_settings
from livepath_audit.analysis.javascript.walk.state import Module
from livepath_audit.analysis.native.graph import names_symbol
from livepath_audit.project.paths import joined
from livepath_audit.project.roles import Role
from livepath_audit.syntax.javascript.grammar import NAME
from livepath_audit.syntax.native.closure import reachable


def add_roots(program: Program) -> None:
    project, resolver, discovery = program.graph.project, program.resolver, Discovery(program.resolver)
    starts = list(discovery.starts) if project.config.discover else []
    offered = {path for each in resolver.packages.values() for path in discovery.entries(each)}
    if project.library:
        indexes = offered or set(filter(None, map(resolver.file, ("index", "src/index"))))
        indexes = indexes or {p for p in resolver.sources if project.config.library}
        starts += (Start(p, "api", None) for p in sorted(indexes) if project.role(p) is Role.PRODUCTION)
    libraries = {resolver.home_of(each.path) for each in starts if each.kind == "api"}
    program.is_in_library = lambda path: bool(libraries) and resolver.home_of(path) in libraries
    # A page's own scripts declare globals, which must be known before any code that uses them is walked.
    for each in starts:
        program.read(each.path)
    for each in starts:
        _start(program, each, Role.PRODUCTION)
    for spec in project.config.entry:
        _entry(program, spec)
    program.settle()

    def unloaded() -> list[str]:
        paths = (p for p in resolver.sources if not (p in program.modules and program.modules[p].is_walked))
        return [p for p in paths if project.role(p) is Role.PRODUCTION and p not in discovery.support]

    if project.config.discover:
        for each in discovery.named_elsewhere(unloaded()):
            _start(program, each, Role.PRODUCTION)
        program.settle()
        has_roots = any(each.is_walked and each.is_listed for each in program.modules.values())
        for each in discovery.unclaimed_programs(unloaded(), has_roots):
            _start(program, each, Role.PRODUCTION)
        program.settle()
    discovery.support += discovery.named_by_tools(unloaded())
    _use_in_bundles(program)
    program.graph.facts.unread_settings += unread_settings(program)
    spare = set(unloaded())
    _settle_roles(program, discovery)
    program.graph.stage = Stage.TEST_ONLY
    for path in resolver.sources:
        if (role := project.role(path)) is not Role.PRODUCTION:
            _start(program, Start(path, "test", () if role is Role.TEST else None), role)
    program.settle()
    # What only a tool's settings import, such as a plug-in of the build, is a part of those settings.
    for path in spare.intersection(reachable(discovery.support, _imports(program).__getitem__)):
        project.set_role(path, Role.SUPPORT)
    for path in sorted(offered):
        _watch_exports(program, program.read(path), None, partial(_mark_public, program))


def _imports(program: Program) -> dict[str, list[str]]:
    """For each file, those that it surely loads."""
    imports = defaultdict(list)
    for edge in program.graph.facts.edges:
        if edge.target.kind == "module" and not edge.doubt:
            imports[owner(edge.source).path].append(edge.target.path)
    return imports


def _settle_roles(program: Program, discovery: Discovery) -> None:
    """A file that production imports is production code, whatever it is called."""
    project, imports = program.graph.project, _imports(program)
    starts = (root.node.path for root in program.graph.facts.roots if root.role is Role.PRODUCTION)
    shipped = set(reachable(starts, imports.__getitem__))
    for paths, role in ((discovery.support, Role.SUPPORT), (discovery.for_tests, Role.SUPPORT)):
        for path in (each for each in paths if each not in shipped):
            project.set_role(path, role)
    for path in shipped.intersection(program.resolver.sources):
        project.set_role(path, Role.PRODUCTION)


def _use_in_bundles(program: Program) -> None:
    """A minified script is not read, but it may call any global that it spells."""
    units = program.resolver.units
    for path in (each for each in units if each not in program.resolver.sources and program.script_names):
        if not path.endswith(".ts"):
            for name in sorted(program.script_names.intersection(NAME.findall(units[path]))):
                value = program.global_named(name)
                program.escape(value, program.always, Level.KEPT, f"{path} names it") if len(
                    name
                ) > 3 else None
    program.settle()


def _start(program: Program, start: Start, role: Role) -> None:
    module, graph = program.module(start.path), program.graph
    graph.facts.roots.append(Root(module.node, start.kind, role, start.doubt))
    graph.edge(module.node, graph.start, 1)
    level, stage = Level.API if start.kind in ("api", "entry") else Level.GIVEN, graph.stage

    def expose(ref: Ref) -> None:
        program.escape_ref(At(module.node, 1), level, "", ref)
        if isinstance(function := ref.thing, Function) and function.node.kind == "function":
            is_sure = ref.need in (None, program.modules[function.path].node) and not start.doubt
            if is_sure and role is Role.PRODUCTION and graph.stage is stage:
                graph.root(function.node, start.kind, role)

    _watch_exports(program, module, start.exports, lambda value: program.watch(value, expose))


def _watch_exports(
    program: Program, module: Module, names: tuple[str, ...] | None, use: Callable[[Value], None]
) -> None:
    def of(ref: Ref) -> None:
        exports = ref.thing
        if isinstance(exports, Obj) and exports.kind in ("module", "plain"):
            program.watch_fields(
                exports, lambda name, value: use(value) if names is None or name in names else None
            )
        elif names is None or "default" in names:
            use(fixed(exports, ref.need))

    program.watch(module.value, of)


def _mark_public(program: Program, value: Value) -> None:
    for function in (ref.thing for ref in value.cell.refs if isinstance(ref.thing, Function)):
        for each in program.modules[function.path].functions:
            is_member = function.bases and each.is_member and each.name.rpartition(".")[0] == function.name
            each.node.public |= each is function or bool(
                is_member and not each.is_private and ".#" not in each.name
            )


def _entry(program: Program, spec: str) -> None:
    """A file is run, or is an API if it only exports. A symbol is a function, a class or an object in it."""
    path, _, symbol = spec.partition("::")
    if (path := joined("", path)) not in program.resolver.sources:
        return
    whole = Start(
        path,
        "entry",
        () if symbol else ("default", "handler") if is_program(program.resolver.sources[path]) else None,
    )
    module = program.module(path)
    found = [
        fixed(each)
        for each in module.functions
        if symbol and names_symbol(each.name.replace(".", "::"), symbol)
    ]
    binding = module.scope.get(symbol)
    found = found or ([binding.value] if binding and binding.value else [])
    if found or not symbol:
        program.graph.facts.matched.add(spec)
        _start(program, whole, Role.PRODUCTION)
    for value in found:
        program.escape(value, At(module.node, 1), Level.API)
        for function in (
            ref.thing for ref in value.cell.refs if isinstance(ref.thing, Function) and not ref.thing.bases
        ):
            program.graph.root(function.node, "entry", Role.PRODUCTION)
            for home in (each for each in module.functions if each.bases and each.this is function.this):
                program.escape(fixed(home), At(module.node, 1), Level.KEPT)
