"""What Django loads: its settings, all that they name, and the usual modules of each installed app."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.starts import Start
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.python.nodes import last_name
from livepath_audit.syntax.python.parsing import parse_tree

# The modules of an app that Django imports, and then those that popular packages do.
_LOADED = re.compile(
    r"apps|admin|models|(migrations|templatetags)\.[^.]+|management(\.commands\.[^_][^.]*)?"
    r"|tasks|wagtail_hooks|search_indexes|documents|translation|rules|cron|components(\.\w+)*"
    r"|dynamic_preferences_registry|cms_(apps|plugins|menus|toolbars|config|wizards)|jobs\.\w+\.\w+"
)
_APP_PARTS = frozenset({"apps", "admin", "models", "migrations", "templatetags", "management"})
# What Django reads from a module that a setting names, such as the root URLconf.
_READ = re.compile(r"handler\d+|urlpatterns|SessionStore")
_NOT_LISTED = "INSTALLED_APPS is computed, and may hold its app"


def starts(index: Index, project: Project) -> Iterator[Start]:
    users = index.users_of("django")
    settings = _settings_modules(index) if users else []
    installed: dict[Module, None] = {}
    # A reusable app has no settings of its own.
    is_computed = not settings
    for module in settings:
        values = [name for name in index.global_names(module) if name.isupper()]
        # Settings may also be the attributes of a class, as with django-configurations.
        values += (cls.short_name for cls in _classes_in(index, module) if cls.inherits_state)
        yield from (Start(module, name, "framework") for name in ["", *values])
        with suppress(SourceError):
            tree = parse_tree(project.read_bytes(module.path))[0]
            is_computed |= _computes_apps(tree)
            for named, attribute in _named_in(index, module, tree):
                app = named.parent if attribute and not named.is_package else named
                installed.update({app: None} if app and _is_listed(index, named, attribute) else {})
                if named.has_file:
                    names = [attribute, *filter(_READ.fullmatch, index.global_names(named))]
                    yield from (Start(named, name, "framework") for name in names)
                if (base := named.children.get("base")) and index.defines(base, "DatabaseWrapper"):
                    yield Start(base, "DatabaseWrapper", "framework")
    for app in installed:
        yield from _app_starts(index, app, "")
    for app in _possible_apps(users) if is_computed else ():
        if app not in installed:
            yield from _app_starts(index, app, _NOT_LISTED if settings else "")


def _settings_modules(index: Index) -> list[Module]:
    """Those that list the apps, the rest of a settings package, and those that extend one of these."""
    found: dict[Module, None] = {}
    for module in index.shipped:
        assert module.summary is not None
        if "INSTALLED_APPS" in module.summary.names["members"]:
            folder = module if module.is_package else module.parent or module
            is_split = re.search(r"(?:^|/)\w*settings(?:/\w+)?$", folder.stem)
            siblings = (each for each in folder.children.values() if "settings" in each.path.split("/")[-1])
            found.update(dict.fromkeys([module, *(folder.walk() if is_split else siblings)]))
    heirs = [each for each in index.shipped if not found.keys().isdisjoint(index.star_sources(each))]
    return [
        each for each in dict.fromkeys([*found, *heirs]) if each.has_file and each.role is Role.PRODUCTION
    ]


def _named_in(index: Index, settings: Module, tree: ast.Module) -> Iterator[tuple[Module, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and re.fullmatch(r"\w+(?:\.\w+)*", str(node.value)):
            module, rest = index.modules.find(settings, 0, str(node.value))
            if module is None or module.role is Role.TEST or len(rest) > 2:
                continue
            is_word = "." not in str(node.value) and not module.children and not _is_urls(module)
            if not is_word and (not rest or index.defines(module, rest[0])):
                yield module, ".".join(rest)


def _is_urls(module: Module) -> bool:
    return module.summary is not None and "urlpatterns" in module.summary.bindings


def _is_listed(index: Index, module: Module, attribute: str) -> bool:
    """Whether a name is that of a package or of its `AppConfig`."""
    if not attribute:
        return bool(module.children)
    classes = (each for each in index.dotted(module, attribute) if isinstance(each, Class))
    return any("Config" in base for cls in classes for base in cls.outside)


def _computes_apps(tree: ast.Module) -> bool:
    """Whether a list of apps is given anything but literals and other such lists."""

    def is_list(node: ast.AST) -> bool:
        return isinstance(node, ast.Name | ast.Attribute) and last_name(node).endswith("APPS")

    def is_literal(node: ast.AST) -> bool:
        match node:
            case ast.List(parts) | ast.Tuple(parts) | ast.Call(ast.Name("list" | "tuple"), parts):
                return all(map(is_literal, parts))
            case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
                return is_literal(left) and is_literal(right)
            case ast.Starred(value):
                return is_literal(value)
        return isinstance(node, ast.Constant) or is_list(node)

    for node in ast.walk(tree):
        match node:
            case ast.Assign([target, *_], value) | ast.AugAssign(target, _, value) if is_list(target):
                if not is_literal(value):
                    return True
            case ast.AnnAssign(target, _, ast.expr() as value) if is_list(target) and not is_literal(value):
                return True
            case ast.Call(ast.Attribute(target, "append" | "extend" | "insert"), [*_, value]):
                if is_list(target) and not is_literal(value):
                    return True
            case ast.FunctionDef(name) if name.endswith("APPS"):
                return True
    return False


def _possible_apps(users: list[Module]) -> Iterator[Module]:
    found: dict[Module, None] = {}
    for module in users:
        while module.parent:
            if module.stem.rpartition("/")[2] in _APP_PARTS:
                found[module.parent] = None
            module = module.parent
    return iter(found)


def _app_starts(index: Index, app: Module, doubt: str) -> Iterator[Start]:
    for module in (each for each in app.walk() if each.summary and each.role in (Role.PRODUCTION, app.role)):
        name = module.stem.removeprefix(app.stem).strip("/").replace("/", ".")
        is_model = name.startswith("models.") and index.is_imported(module)
        if not name or is_model or _LOADED.fullmatch(name):
            yield from (
                Start(module, each, "framework", False, doubt) for each in _built(index, module, name)
            )


def _classes_in(index: Index, module: Module) -> list[Class]:
    summaries = module.summary.classes if module.summary else []
    return [index.class_at(module, each.key) for each in summaries if "." not in each.name]


def _built(index: Index, module: Module, name: str) -> list[str]:
    """The module itself, and the classes that Django makes instances of. Admin classes are registered."""
    classes = _classes_in(index, module)
    if name.startswith("management."):
        return ["", "Command"] if index.defines(module, "Command") else [""]
    if name in ("", "admin", "tasks") or name.startswith("templatetags."):
        classes = []
    elif name == "apps":  # Django picks a class that names the app, or that is the default.
        classes = [cls for cls in classes if cls.defines("name") or cls.defines("default")] or classes
    else:
        classes = [cls for cls in classes if _is_registered(index, cls)]
    return ["", *(cls.short_name for cls in classes)]


def _is_registered(index: Index, cls: Class) -> bool:
    if cls.is_stored:
        return index.has_rows(cls)
    return not all(stdlib.is_standard(base) or base.endswith(("Manager", "QuerySet")) for base in cls.outside)
