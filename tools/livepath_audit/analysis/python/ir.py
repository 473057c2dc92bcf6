"""A Python file reduced to what decides calls and branches. This is what the cache holds.

A body is a list of operations `(kind, line, arm, *operands)`. An operation's index names its result, and is
called a register. `arm` indexes `Code.arms`; arm 0 is the body itself.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Final, Literal, NamedTuple, TypeAlias

Op: TypeAlias = tuple[Any, ...]
# A register, and the arm in which it is assigned or returned.
Source: TypeAlias = tuple[int, int]
# (arm, line, end line, text)
Refusal: TypeAlias = tuple[int, int, int, str]
# (dotted name, *arguments). A union is named "|".
Annotation: TypeAlias = tuple[Any, ...]

CONST: Final = 0  # value
PARAM: Final = 1  # position
MERGE: Final = 2  # sources, which may come later in the body
GLOBAL: Final = 3  # name
OUTER: Final = 4  # how many functions out, register there
IMPORT: Final = 5  # level, dotted name, whether the result is its top package, whether only for typing
FROM: Final = 6  # level, dotted name, member, whether only for typing
ATTR: Final = 7  # object, name
CALL: Final = 8  # callee, arguments, keywords, name of the method or None; see `Call`
ITEM: Final = 9  # object, key
ITER: Final = 10  # iterable, position in an unpacking or None
BUILD: Final = 11  # "list", "tuple", "set" or "dict"; keys or None; elements; whether positions are known
CHOOSE: Final = 12  # "and", "or" or "if"; operands, of which "if" has its test first
TEST: Final = 13  # a comparison or "not", operands
OPERATE: Final = 14  # an arithmetic operator or "slice", operands
FORMAT: Final = 15  # parts of an f-string: text, or registers
FUNCTION: Final = 16  # code
CLASS: Final = 17  # definition
DECORATE: Final = 18  # decorator, target
ENTER: Final = 19  # context manager, its text, whether asynchronous
TAKE: Final = 20  # a name or attribute that is used as a value, not called
TYPED: Final = 21  # value, annotation
NARROW: Final = 22  # value or None, the classes of which it is an instance
OPAQUE: Final = 23  # (a value from nowhere)
SET_ATTR: Final = 24  # object, name, value
SET_ITEM: Final = 25  # object, key, value
SET_GLOBAL: Final = 26  # name, value
SET_OUTER: Final = 27  # how many functions out, register there, value
DELETE: Final = 28  # object, attribute name or None for an item
RAISE: Final = 29  # value
EXTEND: Final = 30  # target of `+=` or `|=`, value

STAR: Final = "*"
DOUBLE_STAR: Final = "**"


class Call(NamedTuple):
    """A view of a CALL operation. With `method`, `callee` is the receiver."""

    kind: int
    line: int
    arm: int
    callee: int
    arguments: tuple[int, ...]
    # (name, register). The name is STAR for `*args` and all after it, and DOUBLE_STAR for `**kwargs`.
    keywords: tuple[tuple[str, int], ...]
    method: str | None


class Param(NamedTuple):
    name: str
    kind: Literal["positional", "keyword", "*", "**"]
    line: int
    # A register of the enclosing body.
    default: int | None
    annotation: Annotation | None


@dataclass(slots=True, eq=False)
class Code:
    """A function, a lambda, a module body, or the `if __name__ == "__main__"` block of one."""

    name: str
    kind: Literal["function", "lambda", "module", "script"]
    line: int
    end_line: int
    # Parameter i is register i.
    params: tuple[Param, ...] = ()
    ops: list[Op] = field(default_factory=list)
    # (parent arm, test register, the truth that selects it, line, whether somebody wrote it)
    arms: list[tuple[int, int, bool, int, bool]] = field(default_factory=list)
    returns: list[Source] = field(default_factory=list)
    yields: list[int] | None = None
    result: Annotation | None = None
    # The class in whose body it is defined, and whether its first parameter is an instance of it.
    owner: ClassDef | None = None
    takes_self: bool = False
    # The last part of each decorator's name.
    decorators: tuple[str, ...] = ()
    is_async: bool = False
    is_stub: bool = False
    # Whether a nested function assigns one of its variables.
    shares_variables: bool = False
    refusals: tuple[Refusal, ...] = ()
    # Conditions that are refusals if the call in this register, which ends their arm, always refuses.
    refusals_by_call: tuple[tuple[int, Refusal], ...] = ()
    ends_by_refusing: bool = False
    # (register that reads the counter for its own increment, arm)
    increments: tuple[Source, ...] = ()
    # Literals that could name code, and the names used in literal templates.
    strings: tuple[str, ...] = ()
    template_names: tuple[str, ...] = ()


@dataclass(slots=True, eq=False)
class ClassDef:
    name: str
    line: int
    end_line: int
    bases: tuple[int, ...]
    metaclass: int | None
    decorators: tuple[str, ...]
    # Registers are those of the body that holds the class statement.
    members: dict[str, list[Source]] = field(default_factory=dict)
    # Annotated names in order, with their lines.
    annotations: dict[str, tuple[Annotation | None, int]] = field(default_factory=dict)
    # Names that its methods assign on `self`, with their first lines.
    fields: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Unit:
    """Dicts stand in for sets, so that the same code always pickles to the same bytes."""

    body: Code
    scripts: list[Code] = field(default_factory=list)
    # Every function and lambda, and every class, with the body that defines it. Outer ones come first.
    functions: list[tuple[Code, Code]] = field(default_factory=list)
    classes: list[tuple[ClassDef, Code]] = field(default_factory=list)
    bindings: dict[str, list[Source]] = field(default_factory=dict)
    # IMPORT registers of `from x import *`.
    stars: list[int] = field(default_factory=list)
    # `__all__`, if it is there and made of literals.
    exported: list[str] | None = None
    # Attributes and globals that something here assigns, other than on `self` or in the module body.
    assigned: dict[str, None] = field(default_factory=dict)
    # (level, dotted name) of everything that it imports, members included.
    imports: dict[tuple[int, str], None] = field(default_factory=dict)
    used_attributes: dict[str, None] = field(default_factory=dict)
    # Methods that call their namesake on another object, as an override does on `super()`.
    super_calls: dict[str, None] = field(default_factory=dict)
