"""A place where a Python program starts, as discovery and the frameworks describe it."""

from typing import Literal, NamedTuple, TypeAlias

from livepath_audit.analysis.python.modules import Module

# A `script` is declared by a manifest, a `command` is run by another file, and a `server` takes an
# application or a handler from a module. A `framework` loads one by its conventions. A `guess` is code
# that something outside the tree may load.
Kind: TypeAlias = Literal[
    "script", "entry-point", "main", "entry", "command", "server", "framework", "notebook", "guess"
]
LOOKS_LIKE_PLUGIN = "nothing imports it or the files like it, so a host may load them"


class Start(NamedTuple):
    module: Module
    # A dotted name within the module, or "" for the module itself.
    attribute: str
    kind: Kind
    # Whether it shows that its package is an application. A library may have migrations too.
    is_program: bool = True
    # Why it may not be started after all.
    doubt: str = ""
