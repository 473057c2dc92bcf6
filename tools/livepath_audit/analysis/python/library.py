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
    # Set for a framework's class, which also uses what a subclass's attributes hold, and the methods that a
    # string names. These are regular expressions for the methods that it calls, and for those that it may.
    calls: str | None = None
    may_call: str = ""
    # Whether its instances are rows of a database.
    is_stored: bool = False
    # Whether each of its fields reads the attribute of that name on the object that it serialises.
    reads_fields: bool = False


def framework_base(
    pattern: str,
    calls: str,
    may_call: str = r"(get|has|is)_\w+",
    is_complete: bool = True,
    is_stored: bool = False,
    forward: str = "",
    reads_fields: bool = False,
) -> Base:
    """`calls` is regular expressions, parted by spaces. Unless it is complete, any public method may run."""
    may_call = may_call if is_complete else "[^_].*"
    return Base(pattern, _NONE, False, forward, "|".join(calls.split()), may_call, is_stored, reads_fields)


@dataclass(frozen=True)
class Convention:
    """Files that a framework's own command loads, although nothing imports them."""

    # The framework's top-level package. Production code must import it somewhere, unless this is empty.
    package: str
    # A regular expression for the end of the file's path, from the start of a folder's or its own name.
    path: str = ".*"
    # One for something that the file must import, by its dotted name, and one for a global that it must bind.
    imports: str = ""
    binds: str = ""
    # One for the globals that the framework calls or builds.
    uses: str = ""
    # Whether the file only counts if no other imports it.
    is_top: bool = False
    # Whether it is run as `__main__`.
    is_script: bool = False
    # Whether such a file makes its package an application.
    is_program: bool = True


@dataclass(frozen=True)
class Library:
    """Names are matched by their last part, unless a comment says otherwise."""

    # Top-level packages that surely call the functions they are given. Any other only possibly does.
    trusted_packages: Names = _NONE
    # Top-level packages that surely call them too, and may also use any object that they are given.
    calling_packages: Names = _NONE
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
    # Keywords whose string names an attribute that the library reads on the tree's objects.
    attribute_keywords: Names = _NONE
    # Methods by which a class that is named in a model's annotation takes part in validating it.
    type_hooks: Names = _NONE
    # Decorators that neither call nor keep the function.
    transparent: Names = _NONE
    # Functions that use their arguments, and give such a decorator.
    decorator_factories: Names = _NONE
    # Dotted names of the functions whose result is a base class, or has one as an attribute.
    made_by_calls: Names = _NONE
    # Objects that stand for one of the tree's own, such as the user who is logged in.
    proxies: Names = _NONE
    # Class decorators that make a constructor from the annotations.
    record_decorators: Names = _NONE
    # Methods, of any object, that register what they decorate or are given, and later call it.
    registering: Names = _NONE
    # Those that do so only as decorators, because other methods have the same names.
    registering_decorators: Names = _NONE
    # Dotted names of routers, whose callbacks run only once they are included, and their methods that
    # register a callback or include another router.
    routers: Names = _NONE
    router_methods: Names = _NONE
    # Dotted names of applications. Where a project has several, they are treated as routers.
    applications: Names = _NONE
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
    # A function may also be given by its dotted name.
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
        if dotted not in self._found:
            self._found[dotted] = next((b for b in self.bases if re.fullmatch(b.pattern, dotted)), None)
        return self._found[dotted]

    @cached_property
    def _found(self) -> dict[str, Base | None]:
        return {}

    def trusts(self, dotted: str) -> bool:
        return dotted.partition(".")[0] in self.trusted_packages
