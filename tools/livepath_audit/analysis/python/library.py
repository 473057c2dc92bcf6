"""What is known of a library by its names alone. The standard library and each framework have a record."""

import re
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TypeAlias

Names: TypeAlias = frozenset[str]
_NONE: Names = frozenset()


def words(text: str) -> Names:
    return frozenset(text.split())


@dataclass(frozen=True)
class Base:
    """Base classes whose effect on a subclass is known."""

    # A regular expression for their whole dotted names.
    pattern: str
    # The methods of a subclass that they call.
    hooks: Names
    # Whether they are validated records, which are built from their annotations.
    is_model: bool = False
    # For layers, which are callable objects that hold other layers: the method that a call runs.
    forward: str = ""


@dataclass(frozen=True)
class Library:
    """Names are matched by their last part, unless a comment says otherwise."""

    # Top-level packages that surely call the functions they are given. Any other only possibly does.
    trusted_packages: Names = _NONE
    # Top-level packages whose functions return plain data.
    data_packages: Names = _NONE
    # Top-level packages whose classes are modelled as standard ones are, and whose functions give data.
    tensor_packages: Names = _NONE
    # Dotted names below which native code is called as `library.function`.
    operator_namespaces: Names = _NONE
    bases: tuple[Base, ...] = ()
    # Methods that are called on a subclass even if nothing else is known of its base.
    certain_hooks: Names = _NONE
    # Methods that it calls on an object which it is given, even where the tree calls namesakes too.
    plugin_methods: Names = _NONE
    # Decorators that neither call nor keep the function.
    transparent: Names = _NONE
    # Class decorators that make a constructor from the annotations.
    record_decorators: Names = _NONE
    # Methods, of any object, that register what they decorate or are given, and later call it.
    registering: Names = _NONE
    # Dotted names of routers, whose callbacks run only once they are included, and their methods that
    # register a callback or include another router.
    routers: Names = _NONE
    router_methods: Names = _NONE
    # Functions and methods that call one of their arguments with those after it.
    forwarding: Names = _NONE
    # Functions that only look at their arguments.
    harmless: Names = _NONE
    # Dotted names of the functions that return their first argument, or a copy of it.
    returns_first: Names = _NONE
    # Classes that hold the elements of their arguments.
    sequences: Names = _NONE
    mappings: Names = _NONE
    # Annotations of numbers and tensors, which need no tracking.
    data_types: Names = _NONE
    # Annotations of an application that a middleware wraps, which calls the callbacks that it is given.
    application_types: Names = _NONE
    # Methods that render a template, which may read any attribute that a template file names.
    renderers: Names = _NONE
    # Functions and methods that import modules or declare options. Even an outlined body follows them.
    loaders: Names = _NONE
    # Inherited methods of a layer that return the layer itself.
    returns_self: Names = _NONE
    # Inherited methods of a record that return a copy with some fields replaced.
    copiers: Names = _NONE
    # Methods of a layer that give out the layers in its fields.
    lists_fields: Names = _NONE
    # Class methods of a model that build one from data.
    parsers: Names = _NONE

    def __or__(self, other: "Library") -> "Library":
        """What either knows."""
        names = (each.name for each in fields(self) if each.name != "bases")
        joined = {name: getattr(self, name) | getattr(other, name) for name in names}
        return Library(bases=self.bases + other.bases, **joined)

    @cached_property
    def forward_methods(self) -> Names:
        return frozenset(base.forward for base in self.bases if base.forward)

    def base(self, dotted: str) -> Base | None:
        return next((base for base in self.bases if re.fullmatch(base.pattern, dotted)), None)

    def trusts(self, dotted: str) -> bool:
        return dotted.partition(".")[0] in self.trusted_packages
