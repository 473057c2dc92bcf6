"""The public API: which names it has, and what its users can do with them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values, rule
from livepath_audit.analysis.python.flow import classes, containers, escapes, functions, native
from livepath_audit.analysis.python.flow.state import Flow, mark
from livepath_audit.analysis.python.flow.values import (
    ClassObject,
    Container,
    Descriptor,
    External,
    Function,
    Instance,
    Router,
)
from livepath_audit.analysis.python.hierarchy import Class, is_dunder
from livepath_audit.analysis.python.index import Index, Meaning
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import OWN_LINE, Body, Place
from livepath_audit.project.roles import Role

_RETURNED = "on an object that the public API gives out"


def is_public(name: str) -> bool:
    return name[0] != "_" or is_dunder(name)


def exported_names(index: Index, module: Module) -> list[str]:
    if module.summary is None:
        return []
    if (exported := index.exported(module)) is not None:
        return [name for name in exported if name.isidentifier()]
    # A package's `__init__` exports what it imports. Another module only uses it.
    bindings = module.summary.bindings
    reexports = module.is_package or "__all__" in bindings
    names = (
        index.global_names(module)
        if reexports
        else (name for name in bindings if not bindings[name].is_imported)
    )
    return [name for name in names if name[0] != "_"]


def public_modules(index: Index) -> list[Module]:
    """Modules whose names are API.

    Where a package's `__init__` gathers an API, the modules that the package imports for itself are its
    internals, unless they are exported or have an `__all__`. Otherwise a leading underscore decides.
    """
    gathers: dict[Module | None, bool] = {None: False}
    exported: set[object] = set()
    found = []
    has_packages = any(each.is_package for each in index.shipped)
    for module in index.modules.root.walk():
        names = exported_names(index, module) if module.is_package else []
        meanings = [meaning for name in names for meaning in index.member(module, name)]
        defines = any(isinstance(meaning, Body | Class) for meaning in meanings)
        has_list = module.summary is not None and "__all__" in module.summary.bindings
        gathers[module] = gathers[module.parent] or (
            module.is_package and (has_list or (defines and _imports_own(module)))
        )
        if not module.has_file or module.role is not Role.PRODUCTION:
            continue
        hidden = any(part[:1] == "_" or not part.isidentifier() for part in module.name.split("."))
        is_internal = gathers[module.parent] and index.is_imported(module) and not has_list
        if module in exported or not (hidden or is_internal or (has_packages and _is_loose_script(module))):
            found.append(module)
            exported.update(meaning for meaning in meanings if isinstance(meaning, Module))
    return found


def _is_loose_script(module: Module) -> bool:
    """Whether it is a script in a folder such as `scripts`, which is not installed with the packages."""
    is_in_folder = "." in module.name and not (module.inside_package or module.is_package)
    return is_in_folder and module.summary is not None and module.summary.has_scripts


def _imports_own(package: Module) -> bool:
    assert package.summary is not None
    return any(level or name.startswith(package.name + ".") for level, name in package.summary.imports)


def _methods(index: Index, cls: Class, name: str) -> list[Body]:
    return index.methods(cls, name) if is_public(name) else []


def functions_of(index: Index, meanings: Iterable[Meaning]) -> Iterator[Body]:
    """The functions that a public name offers: itself, or a class's public methods."""
    for meaning in meanings:
        if isinstance(meaning, Body):
            yield meaning
        elif isinstance(meaning, Class):
            for name, definer in meaning.all_members().items():
                yield from _methods(index, definer, name)


def mark_public(flow: Flow, meanings: Iterable[Meaning]) -> None:
    for meaning in meanings:
        if isinstance(meaning, Body):
            flow.public[meaning] = None
        for cls in meaning.mro if isinstance(meaning, Class) else ():
            _mark_methods_public(flow, cls)


@rule
def _mark_methods_public(flow: Flow, cls: Class) -> None:
    for name in cls.members():
        flow.public.update(dict.fromkeys(_methods(flow.index, cls, name)))


def publish(flow: Flow, source: Values, origin: Place, doubt: str = "", follow: bool = True) -> None:
    """Users get hold of these values. With `follow`, also of what the values give out in turn."""
    flow.each(source, partial(_publish, flow, origin, doubt, follow))


def _publish(flow: Flow, origin: Place, doubt: str, follow: bool, value: AbstractValue) -> None:
    if not flow.first_time(publish, value, doubt):
        return
    if isinstance(value, Function):
        flow.add_edge(origin, value.body, OWN_LINE, doubt or value.doubt, value.needs)
        if value.is_command:
            escapes.call_from_outside(flow, value.body, True)
        else:
            _publish_function(flow, value.body, follow)
    elif isinstance(value, External):
        native.publish(flow, value.name, origin, doubt)
    elif isinstance(value, Router):
        flow.escape(value)
    elif isinstance(value, Descriptor):
        publish(flow, flow.inside(value.inner), origin, doubt, follow)
    elif isinstance(value, Container):
        publish(flow, containers.elements(flow, value), origin, doubt, follow)
    elif isinstance(value, ClassObject):
        flow.add_edge(origin, value.cls, OWN_LINE, doubt)
        mark(flow, value.cls, "api")
        classes.build(flow, value.cls)
        if value.cls.is_record:
            escapes.build_fields(flow, value.cls)
        _publish_class(flow, value.cls, doubt, follow, True)
    elif isinstance(value, Instance) and value.exact:
        _publish_class(flow, value.cls, "" if isinstance(origin, Body) else doubt, follow, False)
    elif isinstance(value, Instance):
        publish(flow, classes.built_instances(flow, value.cls), origin, doubt, follow)


@rule
def _publish_function(flow: Flow, body: Body, follow: bool) -> None:
    frame = functions.frame_of(flow, body)
    frame.is_api = True
    frame.when_run(partial(functions.pass_unknown, frame))
    flow.escape(frame.result)
    if follow and not frame.code.name.endswith(".__init__"):
        publish(flow, frame.result, body, _RETURNED)


@rule
def _publish_class(flow: Flow, cls: Class, doubt: str, follow: bool, with_constructor: bool) -> None:
    flow.escape(Instance(cls))
    for ancestor in cls.mro:
        _publish_members(flow, ancestor, doubt, follow, with_constructor)


@rule
def _publish_members(flow: Flow, cls: Class, doubt: str, follow: bool, with_constructor: bool) -> None:
    mark(flow, cls, "published")
    for name in filter(is_public, cls.names()):
        if cls.defines(name) and (with_constructor or name not in ("__init__", "__new__")):
            publish(flow, classes.bound_member(flow, cls, name), cls, doubt, follow)
        if follow and classes.has_field(flow, cls, name):
            publish(flow, classes.field_of(flow, cls, name), cls, _RETURNED)
