"""Calls from Python into the functions that other languages export."""

from __future__ import annotations

from livepath_audit.analysis.facts import ANY_MODULE
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow.state import Flow, Program, Site
from livepath_audit.analysis.python.flow.values import External
from livepath_audit.analysis.python.library import Library
from livepath_audit.analysis.python.places import OWN_LINE, Place

# The name under which a library that ctypes has loaded goes.
SHARED_LIBRARY = "<shared library>"
_UNNAMED_MODULE = "matched by name, because the build names its module"


def export_named(program: Program, dotted: str) -> tuple[str, str] | None:
    """The extension module in a dotted name, and what follows it. `()` marks an instance."""
    if not program.exports:
        return None
    modules, parts = program.native_modules, dotted.replace("()", "").split(".")
    known = program.index.known
    if parts[0] == SHARED_LIBRARY:
        return "", ".".join(parts[1:])
    is_operator = ".".join(parts[:2]) in known.operator_namespaces and len(parts) > 3
    parts = parts[2:4] if is_operator else parts
    for at in reversed(range(len(parts))):
        if parts[at] in modules:
            return parts[at], ".".join(parts[at + 1 :])
    if ANY_MODULE in modules and (is_operator or not _is_library(known, dotted)):
        tails = ((ANY_MODULE, ".".join(parts[at:])) for at in range(1, len(parts)))
        return next((key for key in tails if key in program.exports or key in program.native_classes), None)
    return None


def _is_library(known: Library, dotted: str) -> bool:
    return known.trusts(dotted) or dotted.partition(".")[0] in known.tensor_packages | known.data_packages


def on_import(value: Values, site: Site) -> None:
    if isinstance(value, External) and (key := export_named(site.flow.program, value.name)):
        reach((key[0], ""), site)


def on_read(value: External, site: Site) -> None:
    """An attribute of a native object may be a property."""
    if "()" in value.name and (key := export_named(site.flow.program, value.name)):
        reach(key, site)


def on_take(value: External, site: Site) -> None:
    """A native function is used as a value. Where it goes may be beyond the graph."""
    program = site.flow.program
    if (key := export_named(program, value.name)) and key[1]:
        reach(
            (key[0], f"{key[1]}.__init__") if key in program.native_classes else key, site, "taken as a value"
        )


def publish(flow: Flow, dotted: str, origin: Place, doubt: str) -> None:
    """A native function, class, object or module goes where its uses cannot be seen."""
    if (key := export_named(flow.program, dotted)) is None:
        return
    for (module, name), symbols in flow.program.exports.items():
        member = name.rpartition(".")[2]
        inside = f"{name}.".startswith(f"{key[1]}.") or not key[1]
        is_offered = name == key[1] or (inside and (member[:1] != "_" or member.endswith("__")))
        for symbol in symbols if module == key[0] and is_offered else ():
            flow.add_edge(origin, symbol, OWN_LINE, doubt)


def reach(key: tuple[str, str], site: Site, doubt: str = "") -> None:
    exports = site.flow.program.exports
    doubt = doubt or (_UNNAMED_MODULE if key[0] == ANY_MODULE else "")
    # Using a function shows that its module was imported, under whatever name.
    loaded = exports.get((key[0], ""), []) if key[1] else []
    for symbol in (*exports.get(key, ()), *loaded):
        site.flow.add_edge(site.place, symbol, site.line, doubt or site.doubt)
