"""Calls from Python into the functions that other languages export."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import ANY_MODULE, Node
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import UNKNOWN, Held
from livepath_audit.analysis.python.flow.values import External, Site

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.externals import Handler
    from livepath_audit.analysis.python.flow.program import Program

_LOADS_LIBRARY = re.compile(r"ctypes\.(?:\w*DLL|\w*dll\.LoadLibrary)|numpy\.ctypeslib\.load_library")
_LIBRARY = "<shared library>"
_UNNAMED_MODULE = "matched by name, because the build names its module"


class Native:
    def __init__(self, program: Program) -> None:
        self.program = program
        self._exports: dict[tuple[str, str], list[Node]] = defaultdict(list)
        self.by_last_name: dict[str, list[Node]] = defaultdict(list)
        self._classes: set[tuple[str, str]] = set()
        for export in program.facts.exports:
            module = export.module.rpartition(".")[2]
            self._exports[module, export.name].append(export.node)
            owner, _, name = export.name.rpartition(".")
            if name:  # The module's own code has none.
                self.by_last_name[name].append(export.node)
            if owner:
                self._classes.add((module, owner))
        self._modules = {module for module, _ in self._exports}

    def _split(self, dotted: str) -> tuple[str, str] | None:
        """The extension module in a dotted name, and what follows it. `()` marks an instance."""
        parts = dotted.replace("()", "").split(".") if self._modules else []
        if parts[:1] == [_LIBRARY]:
            return "", ".".join(parts[1:])
        is_operator = parts[:2] == ["torch", "ops"] and len(parts) > 3
        parts = parts[2:4] if is_operator else parts
        for at in reversed(range(len(parts))):
            if parts[at] in self._modules:
                return parts[at], ".".join(parts[at + 1 :])
        if ANY_MODULE in self._modules and (is_operator or not _is_library(dotted)):
            tails = ((ANY_MODULE, ".".join(parts[at:])) for at in range(1, len(parts)))
            return next((key for key in tails if key in self._exports or key in self._classes), None)
        return None

    def is_class(self, dotted: str) -> bool:
        return self._split(dotted) in self._classes

    def named(self, name: str) -> list[Node]:
        return self.by_last_name.get(name, [])

    def imported(self, value: Held, site: Site) -> None:
        if isinstance(value, External) and (key := self._split(value.name)):
            self._reach((key[0], ""), site)

    def read(self, value: External, site: Site) -> None:
        """An attribute of a native object may be a property."""
        if "()" in value.name and (key := self._split(value.name)):
            self._reach(key, site)

    def taken(self, value: External, site: Site) -> None:
        """A native function is used as a value. Where it goes may be beyond the graph."""
        if (key := self._split(value.name)) and key[1]:
            self._reach(
                (key[0], f"{key[1]}.__init__") if key in self._classes else key, site, "taken as a value"
            )

    def publish(self, dotted: str, origin: Node, doubt: str) -> None:
        """A native function, class, object or module goes where its uses cannot be seen."""
        if (key := self._split(dotted)) is None:
            return
        for (module, name), nodes in self._exports.items():
            member = name.rpartition(".")[2]
            inside = f"{name}.".startswith(f"{key[1]}.") or not key[1]
            is_offered = name == key[1] or (inside and (member[:1] != "_" or member.endswith("__")))
            for node in nodes if module == key[0] and is_offered else ():
                self.program.add_edge(origin, node, origin.line, doubt)

    def handler(self, dotted: str) -> Handler | None:
        if "" in self._modules and _LOADS_LIBRARY.fullmatch(dotted):
            return lambda site: self.program.externals.named(_LIBRARY)
        key = self._split(dotted)
        if key is None:
            return None

        def call(site: Site) -> Held:
            self.program.externals.leave(site, trusted=True)
            if key in self._classes:
                made = "__call__" if dotted.endswith("()") else "__init__"
                self._reach((key[0], f"{key[1]}.{made}"), site)
                return UNKNOWN if dotted.endswith("()") else self._instance(dotted, key, site)
            if key not in self._exports:  # Inherited, or a method of something that a call returned.
                self.program.escapes.match_by_name(key[1].rpartition(".")[2], site)
            self._reach(key, site)
            return UNKNOWN

        return call

    def _instance(self, dotted: str, key: tuple[str, str], site: Site) -> Held:
        for module, name in list(self._exports):
            if module == key[0] and name.startswith(f"{key[1]}.__") and not name.endswith(".__init__"):
                self._reach((module, name), site, "Python may call it")
        return self.program.externals.named(dotted + "()")

    def _reach(self, key: tuple[str, str], site: Site, doubt: str = "") -> None:
        doubt = doubt or (_UNNAMED_MODULE if key[0] == ANY_MODULE else "")
        # Using a function shows that its module was imported, under whatever name.
        loaded = self._exports.get((key[0], ""), []) if key[1] else []
        for node in (*self._exports.get(key, ()), *loaded):
            self.program.add_edge(site.place, node, site.line, doubt or site.doubt)


def _is_library(dotted: str) -> bool:
    return libraries.is_trusted(dotted) or dotted.partition(".")[0] in ("torch", *libraries.DATA_PACKAGES)
