"""Code that no known framework loads, but that has the marks of being loaded from outside the tree.

Each guess makes its code `possible`. None of them fits a lone new file that somebody forgot to wire in.
"""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.starts import LOOKS_LIKE_PLUGIN, Start

_FEWEST_PLUGINS = 3


def guess(module: Module, name: str, doubt: str) -> Start:
    return Start(module, name, "guess", False, doubt)


def guess_starts(index: Index, starts: list[Start], configured: list[Start]) -> Iterator[Start]:
    """`configured` is the functions and classes that configuration files name."""
    started = {each.module for each in (*starts, *configured)}
    idle = [each for each in index.shipped if each not in started and not index.is_imported(each)]
    yield from configured
    yield from _alternatives(index, configured, idle)
    yield from _plugins(index, started)
    for module in (each for each in index.shipped if each not in started and _is_overlay(index, each)):
        doubt = "its relative imports lead out of the tree, so it is copied into another package"
        yield from (guess(module, name, doubt) for name in _definitions(module))


def _definitions(module: Module) -> list[str]:
    """Its own public functions and classes."""
    bindings = module.summary.bindings.items() if module.summary else ()
    return [
        name
        for name, binding in bindings
        if name[0] != "_"
        and any(each.kind in ("function", "class") and not each.attributes for each in binding.references)
    ]


def _alternatives(index: Index, configured: list[Start], idle: list[Module]) -> Iterator[Start]:
    """Where a setting names one implementation of a base class, a user may name another."""
    chosen = (each for start in configured for each in index.member(start.module, start.attribute))
    bases = {base for each in chosen if isinstance(each, Class) for base in each.bases}
    for module in idle if bases else ():
        for name in _definitions(module):
            if any(isinstance(c, Class) and bases.intersection(c.bases) for c in index.member(module, name)):
                yield guess(module, name, "a setting names another class with the same base")


def _plugins(index: Index, started: set[Module]) -> Iterator[Start]:
    """The files of a folder that all define one name, while no other file imports or names any of them."""
    definers = defaultdict(list)
    for module in index.shipped:
        for name in _definitions(module) if module.summary and not module.summary.has_scripts else ():
            definers[posixpath.dirname(module.path), name].append(module)
    # Where strings name some of them, the loader is in the tree, and has left the others out.
    named = {word for each in index.shipped if each.summary for word in each.summary.names["loadable"]}
    for (_, name), modules in definers.items():
        is_used = any(each in started or posixpath.basename(each.stem) in named for each in modules)
        if len(modules) >= _FEWEST_PLUGINS and not is_used and not _imported_by_others(index, modules):
            yield from (guess(module, name, LOOKS_LIKE_PLUGIN) for module in modules)


def _imported_by_others(index: Index, group: list[Module]) -> bool:
    """Plug-ins may borrow from each other. If most of a group is imported, it is no such group."""
    imported = set(filter(index.is_imported, group))
    if not imported or 2 * len(imported) > len(group):
        return bool(imported)
    return any(
        index.modules.find(other, *each)[0] in imported
        for other in index.shipped
        if other.summary and other not in group
        for each in other.summary.imports
    )


def _is_overlay(index: Index, module: Module) -> bool:
    """Whether a relative import climbs out of its top package, to something that the tree lacks."""
    depth, package = 0, module if module.is_package else module.parent
    while package and (package.is_package or package.inside_package):
        depth, package = depth + 1, package.parent
    for level, name in module.summary.imports if module.summary and depth else ():
        if level > depth and "." in name and index.modules.find(module, level, name)[1] == name.split("."):
            return True
    return False
