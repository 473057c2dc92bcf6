"""Modules and definitions that are named in strings, data files and templates."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from livepath_audit.analysis.python import ir, stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue, Home
from livepath_audit.analysis.python.engine.partition import UNLIMITED, WIDE, PointsToSet, Values, rule, shared
from livepath_audit.analysis.python.flow import escapes, handoff
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.patterns import matcher, package_of, patterns
from livepath_audit.analysis.python.flow.state import (
    DATA_FILES,
    PROGRAM,
    Flow,
    Frame,
    Handler,
    Site,
    mark,
    when_marked,
)
from livepath_audit.analysis.python.flow.values import ModuleObject, Note
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.library import words
from livepath_audit.analysis.python.lowering.scope import template_names
from livepath_audit.analysis.python.modules import MANIFESTS, Module
from livepath_audit.analysis.python.places import Junction
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role

_NAMED = "named in a string"
_COMPUTED = "imported by a computed name"
_LISTED = "found by listing its package"
_IMPORTS = ("importlib.import_module", "builtins.__import__", "importlib.__import__", "runpy.run_module")
_LISTS_FILES = frozenset({"listdir", "scandir", "glob", "rglob", "iterdir", "walk", "iter_modules"})
_LISTS_MODULES = frozenset({"iter_modules", "walk_packages"})
_LOADER = re.compile(r"import|(^|_)modules?($|_)|plugin|entry_points")
_LOADS_NAMES = (
    *(".instantiate", ".dictConfig", ".fileConfig", ".import_string", ".locate", ".resolve_name"),
    *("hydra.utils.call", "hydra.utils.get_class", "hydra.utils.get_method", ".LightningCLI"),
)
# What Hydra, jsonargparse and their home-made kin surely build.
_TARGET = re.compile(r"""(?m)^[ \t-]*(?:_target_|target|class_path):\s*["']?([\w.]+)""")
_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf")
_DOTTED_NAME = re.compile(r"(?<![\w./-])[^\W\d]\w*+(?:[.:]\w++){1,8}+(?![/-])")
_STARTS_PROCESS = words(
    "system run call check_call check_output Popen create_subprocess_exec create_subprocess_shell execvp "
    "BashOperator PyTorch SparkSubmitOperator Page switch_page"
)
_LOADS_FILES = ("importlib.util.spec_from_file_location", "runpy.run_path", "imp.load_source")
# The key that a partition notes when it reads the names or the contents of files that are not Python.
OTHER_FILES = "other files"


@shared
def modules_that(flow: Flow, home: Home, what: str) -> PointsToSet:
    """A set of modules for the whole program, such as those that "are entry points"."""
    return PointsToSet(UNLIMITED)


def handler(dotted: str) -> Handler | None:
    if dotted in _IMPORTS:
        return partial(_import, dotted)
    if dotted in _LOADS_FILES:
        return _load_file
    if dotted.endswith(_LOADS_NAMES):
        return _load_configured
    if dotted in ("pkgutil.iter_modules", "pkgutil.walk_packages"):
        return _list_given
    if dotted.startswith("sys.meta_path."):
        return _add_finder
    if dotted == "sys.modules.get":
        return lambda site: imported(site, site.call.arguments[0]) if site.call and site.args else UNKNOWN
    return None


def calls_loader(code: ir.Code) -> bool:
    """Whether a body calls or is given something that, by its name, gives it modules."""
    return any(map(_LOADER.search, [*code.callee_names(), *(param.name for param in code.params)]))


def imported(site: Site, register: int, package: list[str] | None = None) -> Values:
    """The modules that a computed name can mean."""
    flow, ops, result = site.flow, site.frame.code.ops, PointsToSet(WIDE)
    name = ops[op.value] if type(op := ops[register]) is ir.Take else op
    if type(name) is ir.Attribute and name.name == "__module__":  # That of a plug-in which has been loaded.
        flow.escape(modules_that(flow, PROGRAM, "are entry points"))
    for glob in patterns(site.frame, register, with_defaults=True):
        if glob.startswith("."):
            bases = [base for base in package or () if "*" not in base] or [package_of(site.frame.module)]
            dots = len(glob) - len(glob.lstrip("."))
            glob = ".".join([*bases[0].split(".")[: 1 - dots or None], glob[dots:]])
        _import_matching(glob, site, result)
    return result


def _import_matching(glob: str, site: Site, result: PointsToSet) -> None:
    flow = site.flow
    if "*" not in glob:
        flow.into(globals_.import_module(0, glob, site.derive()), result)
        return
    flow.into(UNKNOWN, result)
    if glob.strip("*."):
        matches = matcher(glob).fullmatch
        found = [module for name, module in flow.index.modules.importable().items() if matches(name)]
    else:
        found = _named_nearby(site)
        _load_configured(site)
    for module in found:
        if module.role is Role.PRODUCTION or site.frame.module.role is not Role.PRODUCTION:
            _load_by_name(module, site, _COMPUTED)
            flow.into(ModuleObject(module, _COMPUTED), result)


def _load_by_name(module: Module, site: Site, doubt: str) -> ModuleObject:
    _note_plugin(site.flow, module)
    return globals_.load(site.flow, module, site.derive(doubt=doubt))


@rule
def _note_plugin(flow: Flow, module: Module) -> None:
    """Code that lists the members of an unknown object may be listing those of this module."""
    plugins = modules_that(flow, PROGRAM, "are plug-ins")
    when_marked(flow, module, "escaped", partial(flow.into, ModuleObject(module), plugins))


def _load_and_show(module: Module, site: Site, doubt: str) -> None:
    site.flow.escape(_load_by_name(module, site, doubt))


def _add_finder(site: Site) -> Values:
    def install(finder: AbstractValue) -> None:
        site.flow.escape(site.flow.call_method(finder, "find_spec", site.derive(UNKNOWN, UNKNOWN, UNKNOWN)))

    site.flow.each(site.args[-1] if site.args else None, install)
    return handoff.leave(site, trusted=True)


def _load_configured(site: Site) -> Values:
    """A name that could be anything may come from a data file of the tree."""
    flow = site.flow
    for glob in patterns(site.frame, site.call.arguments[0]) if site.call and site.call.arguments else ():
        if glob.endswith(".*") and glob.count("*") == 1:
            _load_any_class(glob[:-2], site)
    if flow.first_time(_load_configured):
        flow.each_of(
            _configured_names(flow, DATA_FILES),
            Note,
            lambda name: mention(name.item[0], site.frame, name.item[1]),
        )
    return handoff.leave(site, trusted=False)


def _load_any_class(dotted: str, site: Site) -> None:
    """`get_class(f"app.models.{name}")` may give any class that the module has."""
    index = site.flow.index
    module = index.modules.find_file(site.frame.module, 0, dotted)
    for name in index.global_names(module) if module else ():
        if module and any(isinstance(each, Class) for each in index.member(module, name)):
            mention(f"{dotted}.{name}", site.frame)


def _texts(flow: Flow, paths: list[str]) -> Iterator[str]:
    flow.index.reads.keys.add(OTHER_FILES)
    for path in paths:
        with suppress(SourceError):
            yield flow.program.project.read_text(path)


@shared
def _configured_names(flow: Flow, home: Home) -> PointsToSet:
    project, found = flow.program.project, PointsToSet(UNLIMITED)
    paths = [
        path
        for path in project.files
        if path.lower().endswith(_DATA_SUFFIXES) and not path.endswith(MANIFESTS)
    ]
    texts = list(_texts(flow, [path for path in paths if project.role(path) is Role.PRODUCTION]))
    targets = {name for text in texts for name in _TARGET.findall(text)}
    for name in sorted({name for text in texts for name in _DOTTED_NAME.findall(text)}):
        if name.endswith(".py") or flow.index.modules.is_top(re.split("[.:]", name)[0]):
            flow.into(Note((name, "" if name in targets else _NAMED)), found)
    return found


def _named_nearby(site: Site) -> list[Module]:
    """For a name that could be anything: the modules that the importing file names or lists."""
    module, index, unit = site.frame.module, site.flow.index, site.flow.unit
    package, bodies = module if module.is_package else module.parent, unit.bodies()
    texts = {text.lstrip(".") for code in bodies for text in code.strings}
    names = {op.name for code in bodies for op in code.find(ir.Global)}
    lists = any(op.method in _LISTS_FILES for op in site.frame.code.find(ir.Call))
    lists = lists and not names.isdisjoint(("__file__", "__path__", "__package__"))
    # A module that is imported in the usual way too needs more than a namesake: a place in a table.
    tabled = {
        str(text).lstrip(".")
        for code in bodies
        for op in code.find(ir.Build)
        for text in code.literals(op.elements)
    }
    named = [
        each
        for each in (index.modules.below(package) if package else ())
        if each is not module
        and (lists or each.name.rpartition(".")[2] in (tabled if index.is_imported(each) else texts))
    ]
    importable = index.modules.importable()
    return named + [importable[text] for text in sorted(texts) if text in importable]


def _import(dotted: str, site: Site) -> Values:
    flow = site.flow
    if site.call is None or not site.call.arguments:
        return UNKNOWN
    registers = [*site.call.arguments[1:], *(r for name, r in site.call.keywords if name == "package")]
    package = patterns(site.frame, registers[0]) if registers and dotted.endswith("import_module") else None
    found = imported(site, site.call.arguments[0], package)
    if dotted == "runpy.run_module":
        flow.each_of(found, ModuleObject, lambda each: _run_as_main(each.module, site))
    elif dotted.endswith("__import__"):
        flow.escape(found)  # It returns the top package, and the caller walks down from there.
        return flow.union(found, UNKNOWN)
    return found


def _run_as_main(module: Module, site: Site) -> None:
    module = site.flow.index.modules.child(module, "__main__") or module
    globals_.load(site.flow, module, site)
    if module.has_file:
        _run_scripts(site.flow, module)
        site.flow.add_edge(site.place, Junction(module, "scripts"), site.line, site.doubt)


@rule
def _run_scripts(flow: Flow, module: Module) -> None:
    for frame in globals_.script_frames(flow):
        flow.add_edge(Junction(module, "scripts"), frame.body, 0)


def on_location(module: Module, name: str, frame: Frame) -> None:
    """Code that takes a package's `__path__`, or lists the folder of its `__file__`, finds plug-ins."""
    flow, code = frame.flow, frame.code
    if name not in ("__path__", "__file__") or not flow.first_time(module, name, frame):
        return
    called = code.callee_names()
    if name == "__path__":
        lists = "extend_path" not in called
    else:
        for_source = any(str(op.value).endswith(".py") for op in code.find(ir.Const))
        lists = bool(called & _LISTS_MODULES or (called & _LISTS_FILES and for_source))
    package = module if module.is_package or not module.has_file else module.parent
    if lists and package:
        _list(package, frame.site_at(code.line), is_deep=bool(called & {"walk", "walk_packages", "rglob"}))
    elif module.is_package and module.inside_package:  # It may hand its folder to a helper that lists it.
        flow.into(ModuleObject(module), modules_that(flow, PROGRAM, "are named packages"))


def _list_given(site: Site) -> Values:
    """A helper that lists the folder which it is given."""
    code = site.frame.code
    names = {op.name for op in code.ops if isinstance(op, ir.Global | ir.Attribute)}
    if code.params and names.isdisjoint(("__file__", "__path__")):
        on_unknown_path(site)
    return handoff.leave(site, trusted=True)


def on_unknown_path(site: Site) -> None:
    """Code that lists an unknown package may be given any package that a string names."""
    flow = site.flow
    if site.frame.code.callee_names() & _LISTS_MODULES and flow.first_time(on_unknown_path):
        packages = modules_that(flow, PROGRAM, "are named packages")
        flow.each_of(packages, ModuleObject, lambda each: _list(each.module, site, is_deep=True))


def _list(package: Module, site: Site, is_deep: bool) -> None:
    modules = site.flow.index.modules
    for each in modules.below(package) if is_deep else modules.children(package).values():
        if each.has_file and each.role is package.role and not each.name.endswith("__main__"):
            _load_and_show(each, site, _LISTED)


def import_matching(glob: str, site: Site, doubt: str = _COMPUTED) -> None:
    """A framework imports the modules with such names. A glob such as `*.tasks` also matches at the top."""
    if "*" not in glob:
        globals_.import_module(0, glob, site)
    elif glob.strip("*."):
        matches = matcher(glob).fullmatch
        for name, module in site.flow.index.modules.importable().items():
            if module.role is Role.PRODUCTION and (matches(name) or matches(f".{name}")):
                _load_and_show(module, site, doubt)


def _load_file(site: Site) -> Values:
    names = {text.rpartition("/")[2] for text in site.frame.code.strings if text.endswith(".py")}
    names.discard("__init__.py")
    modules = site.flow.index.modules
    for module in modules.below(modules.root) if names else ():
        if module.path.rpartition("/")[2] in names:
            _load_and_show(module, site, _NAMED)
    return UNKNOWN


def _load_prefixed(prefix: str, site: Site) -> None:
    """A name that is built here and imported elsewhere."""
    if not site.frame.code.callee_names() & {"import_module", "__import__"}:
        for name, module in site.flow.index.modules.importable().items():
            if name.startswith(prefix) and module.role is Role.PRODUCTION:
                _load_and_show(module, site, _NAMED)


def _starts_process(code: ir.Code) -> bool:
    return not _STARTS_PROCESS.isdisjoint(code.callee_names())


def _run_file(name: str, site: Site) -> None:
    """A script of the tree may be run in a child process, if it is named where one is started."""
    code = site.frame.code
    if any(op.name == "executable" for op in code.find(ir.Attribute)) or _starts_process(code):
        modules = site.flow.index.modules
        for module in modules.below(modules.root):
            if f"/{module.path}".endswith(f"/{name}") and module.role is site.frame.module.role:
                _run_as_main(module, site)


def mention(text: str, frame: Frame, doubt: str = _NAMED) -> None:
    """A literal such as `"app.plugins.Loader"` or `"app.main:app"` may be loaded by anyone."""
    flow, site = frame.flow, frame.site_at(frame.code.line, doubt)
    if frame.module.role is Role.TEST:  # There it is what `mock.patch` replaces.
        return
    if text.endswith("*"):
        _load_prefixed(text[:-1], site)
        return
    if text.startswith("*"):
        ending, _, attribute = text[1:].partition(":")
        for name in (each for each in flow.index.modules.importable() if each.endswith(ending)):
            mention(f"{name}:{attribute}", frame, doubt)
        return
    if text.endswith(".py"):
        _run_file(text, site)
    if is_run := text.startswith("-m "):
        if not _starts_process(frame.code):
            return
        text = text[3:]
    dotted = text.replace(":", ".")
    level = len(dotted) - len(dotted.lstrip("."))
    module, rest = flow.index.modules.find(frame.module, level, dotted[level:])
    if module is None and dotted.partition(".")[0] in (
        frame.module.name.rpartition(".")[2],
        "__main__",
    ):  # A script names itself.
        module, rest = frame.module, dotted.split(".")[1:]
    if module is None or not module.has_file or len(rest) > 2 or level == len(dotted):
        return
    if module.role is not Role.PRODUCTION and frame.module.role is Role.PRODUCTION:
        return
    if rest:
        found: Values = globals_.load(flow, module, site) if flow.index.defines(module, rest[0]) else None
        for name in rest:
            found = flow.map(found, partial(flow.load, name=name, site=site))
        flow.each(found, lambda each: handoff.hand_over(each, site, trusted=not doubt, foreign=True))
    elif is_run or any(op.value == "-m" for op in frame.code.find(ir.Const)):
        globals_.load(flow, module)
        _run_as_main(module, site)
    else:
        _load_and_show(module, site, _NAMED)
        if module.is_package:
            flow.into(ModuleObject(module), modules_that(flow, PROGRAM, "are named packages"))


def use_literal_templates(frame: Frame) -> None:
    """A body is reached, and with it the templates that it holds as strings."""
    for name in frame.code.template_names:
        if name in frame.flow.index.member_names:
            mark(frame.flow, PROGRAM, "has literal templates")
            escapes.match_by_name(name, frame.site_at(frame.code.line))


def render_template(site: Site) -> None:
    """A template that is rendered here may use any attribute that a template file names."""
    _read_templates(site.flow, DATA_FILES)
    site.flow.add_edge(site.place, Junction(DATA_FILES, "templates"), site.line, "named in a template")


@rule
def _read_templates(flow: Flow, home: Home) -> None:
    def is_template(path: str) -> bool:
        in_folder = "template" in path.lower() and not path.endswith((".py", ".pyc", ".png", ".jpg"))
        return in_folder or path.lower().endswith(stdlib.TEMPLATE_SUFFIXES)

    texts = _texts(flow, list(filter(is_template, flow.program.project.files)))
    for name in sorted({name for text in texts for name in template_names(text)}):
        if name in flow.index.member_names:
            flow.add_edge(Junction(home, "templates"), escapes.junction(flow, name), 0)
