"""The kinds of abstract value. They are plain data, so any partition can hold them."""

from __future__ import annotations

from typing import Any, ClassVar, Literal, TypeAlias

from livepath_audit.analysis.python.engine.entities import AbstractValue, marker
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.modules import Module
from livepath_audit.analysis.python.places import Body, Junction, Place, Token

FOREIGN = marker("an object of a class from outside the tree, whose attributes are unknown")
DATA = marker("a number, string, path or tensor")
TEXT = marker("a string that is a literal somewhere in the program")
IDENTITY = marker("a decorator that neither calls nor keeps its function")
NAMESPACE = marker("parsed command-line arguments")
CONTEXT = marker("the context that a command-line framework passes to a command")

# How a value refers to what is inside it: one value, or the token of a set. See `Flow.export`.
Inner: TypeAlias = AbstractValue | Token | None


class Function(AbstractValue, frozen=True):
    body: Body
    # What binding passes first, if it is a bound method.
    receiver: AbstractValue | None = None
    # What must be reached before it can be called: its class being built, the place that took it as a value.
    needs: tuple[Place, ...] = ()
    doubt: str = ""
    # Whether the last of its needs is where it was taken as a value.
    is_taken: bool = False
    # Whether a command-line framework has wrapped it, so that calling it parses the command line.
    is_command: bool = False


class ClassObject(AbstractValue, frozen=True):
    cls: Class
    needs: tuple[Place, ...] = ()
    doubt: str = ""
    is_taken: bool = False


class Instance(AbstractValue, frozen=True):
    """An object of exactly `cls`, or if not `exact`, of any of its subtypes that gets built."""

    cls: Class
    exact: bool = True


def subtypes(cls: Class) -> Instance:
    """Any instance of a class or of a class below it. This is what `self` holds."""
    return Instance(cls, False)


class TypeOf(AbstractValue, frozen=True):
    """The class of an instance whose exact class is not known."""

    instance: Instance


class Super(AbstractValue, frozen=True):
    cls: Class
    receiver: Inner


class Descriptor(AbstractValue, frozen=True):
    """A class member that acts when it is looked up or assigned."""

    kind: Literal["getter", "setter", "deleter", "static", "class", "object", "missing"]
    inner: Inner


class ModuleObject(AbstractValue, frozen=True):
    module: Module
    # Set if a computed name only possibly means this module.
    doubt: str = ""


class External(AbstractValue, frozen=True):
    """Something outside the tree, by its dotted name."""

    name: str


class Container(AbstractValue, frozen=True):
    """A list, tuple, set, dict, queue or generator, by where it is made."""

    floods: ClassVar[bool] = True

    origin: Token
    kind: str
    # Whether its elements are kept together, and not under their keys or positions.
    is_flat: bool = False
    # Made by the analysis to stand for one from outside, so what is put in it escapes.
    is_foreign: bool = False
    # For a dict that is made with literal keys only, those keys.
    initial: tuple[Any, ...] | None = None
    # Whether it is the generator of a `@contextmanager` function, which is its origin's body.
    is_manager: bool = False

    @property
    def home(self) -> Any:
        return self.origin.home


class TableEntry(AbstractValue, frozen=True):
    """A function or class in a table, with the keys that it stands under."""

    value: Function | ClassObject
    keys: tuple[Any, ...]


class Partial(AbstractValue, frozen=True):
    """`functools.partial`. The first argument is the callee."""

    arguments: tuple[Inner, ...]
    keywords: tuple[tuple[str, Inner], ...]


class Returns(AbstractValue, frozen=True):
    """A library's callable that gives back a known value, as a weak reference does."""

    subject: Inner


class Model(AbstractValue, frozen=True):
    """A library's callable whose effect is known. Calling it runs `effect(subject, site)`."""

    effect: Any
    subject: Any = None


class Router(AbstractValue, frozen=True):
    """A library's router, blueprint, command group, application or thread, which holds code to run later."""

    made_at: Place
    # Reached once it is included, served or started.
    included: Junction
    is_thread: bool = False


class Query(AbstractValue, frozen=True):
    """A database query, whose rows are instances of a model."""

    cls: Class


class Guess(AbstractValue, frozen=True):
    """What a name that could be anything finds. Calling it counts, but handing it on does not."""

    members: Token


class Listed(AbstractValue, frozen=True):
    """Any member from the listing of an unknown object, which may be a module that was loaded by name."""

    site: Token
    listing: str


class Note(AbstractValue, frozen=True):
    """Lets a set hold something that is no Python value, such as a name or a module's partition."""

    item: Any
