"""The intermediate representation: a Python file reduced to what decides calls and branches.

A file is a `Unit`, and each function in it is a `Code` of its own, with a stable id. A body is a list of
instructions. An instruction's index names its result, and is called a register; an `int` field below is a
register unless its comment says otherwise. There are no jumps. Each instruction belongs to an *arm*, a part
of the body that runs under a condition, and arm 0 is the body itself.

Lines are kept apart, in `Positions`, so moving code changes no instruction.

The types are msgspec structs because a large project has millions of instructions: structs are built in C,
the garbage collector skips them, and they load several times faster than pickled classes.
"""

from __future__ import annotations

from itertools import count
from typing import Any, Final, Literal, TypeAlias, TypeVar, final

from msgspec import Struct, msgpack
from msgspec.structs import replace

STAR: Final = "*"
DOUBLE_STAR: Final = "**"
# The value of a `Const` for `...`. Real bytes are cut to one byte, so they cannot be mistaken for it.
ELLIPSIS: Final = b"..."

ParamKind: TypeAlias = Literal["positional", "keyword", "*", "**"]


class Record(Struct, array_like=True, frozen=True, gc=False, omit_defaults=True):
    """A small immutable value, which is compared by its fields."""


class Source(Record, frozen=True):
    """A value, and the arm in which it is assigned or returned."""

    register: int
    arm: int


class Arm(Record, frozen=True):
    """The part of the arm `parent` that runs when the register `test` is `truth`."""

    parent: int
    test: int
    truth: bool
    # False for an arm that nobody wrote, such as the code after an early return.
    written: bool


class Annotation(Record, frozen=True):
    """A type as it is written: a dotted name and its arguments. A union is named `|`."""

    name: str
    arguments: tuple[Annotation, ...] = ()


NONE_TYPE: Final = Annotation("None")


class Param(Record, frozen=True):
    name: str
    kind: ParamKind
    # A register of the enclosing body, where Python evaluates it.
    default: int | None
    annotation: Annotation | None


class Refusal(Record, frozen=True):
    """A guard that raises, aborts or returns an error. Its condition is evaluated in `arm`."""

    arm: int
    text: str
    # If set, it is a refusal only if this call, which ends the guarded arm, always refuses.
    call: int | None = None


# In the store, an instruction's type is a small number.
_TAGS = count()


class _Instruction(Struct, array_like=True, tag=lambda name: next(_TAGS), gc=False):
    arm: int


@final
class Const(_Instruction):
    """A literal: None, a bool, a number or a string. Bytes stand for any other."""

    value: object


@final
class Parameter(_Instruction):
    # An index into `Code.params`.
    position: int


@final
class Merge(_Instruction):
    """Any of a variable's assignments, like a phi node. They may come later in the body."""

    sources: tuple[Source, ...]

    @property
    def options(self) -> tuple[int, ...]:
        return tuple(source.register for source in self.sources)


@final
class Global(_Instruction):
    name: str


@final
class Outer(_Instruction):
    """A captured variable: a register of the body that lies `depth` functions further out."""

    depth: int
    register: int


@final
class Import(_Instruction):
    """`import a.b`, or the module of `from a.b import *`. `level` counts the leading dots."""

    level: int
    module: str
    # Whether the result is `a`, as it is without `as`.
    gives_top: bool
    typing_only: bool


@final
class ImportFrom(_Instruction):
    level: int
    module: str
    name: str
    typing_only: bool


@final
class Attribute(_Instruction):
    receiver: int
    name: str


@final
class Call(_Instruction):
    """`callee(...)`, or with a `method`, `callee.method(...)`."""

    callee: int
    arguments: tuple[int, ...]
    # (name, register). The name is STAR for `*args` and all after it, and DOUBLE_STAR for `**kwargs`.
    keywords: tuple[tuple[str, int], ...]
    method: str | None
    # Whether its result is dropped, only tested for truth, or kept in a variable that nothing reads.
    is_discarded: bool = False


@final
class Item(_Instruction):
    container: int
    key: int


@final
class Iterate(_Instruction):
    """An element of an iterable. In an unpacking, `position` says which."""

    iterable: int
    position: int | None


@final
class Build(_Instruction):
    """A display or a comprehension. `kind` is "list", "tuple", "set" or "dict"."""

    kind: str
    keys: tuple[int, ...] | None
    elements: tuple[int, ...]
    # Whether each element's position is known.
    ordered: bool


@final
class Choose(_Instruction):
    """`and`, `or`, or a conditional expression, whose operator is "if" and whose test comes first."""

    operator: str
    operands: tuple[int, ...]

    @property
    def options(self) -> tuple[int, ...]:
        """The operands that can be the result."""
        return self.operands[1:] if self.operator == "if" else self.operands


@final
class Test(_Instruction):
    """A comparison, "not", or "nonempty", which decides whether a loop runs."""

    operator: str
    operands: tuple[int, ...]


@final
class Operate(_Instruction):
    """An arithmetic operator, or "slice"."""

    operator: str
    operands: tuple[int, ...]


@final
class Format(_Instruction):
    """An f-string, as text and registers. A literal that is too long to keep has no parts."""

    parts: tuple[str | int, ...]


@final
class MakeFunction(_Instruction):
    # An index into `Code.functions`.
    index: int


@final
class MakeClass(_Instruction):
    # An index into `Code.classes`.
    index: int


@final
class Decorate(_Instruction):
    decorator: int
    target: int


@final
class Enter(_Instruction):
    """One item of a `with` statement. `text` is how a report shows it."""

    manager: int
    text: str
    is_async: bool


@final
class Take(_Instruction):
    """A name or attribute that is used as a value rather than called: its address is taken."""

    value: int


@final
class Typed(_Instruction):
    """An annotated assignment, or `typing.cast`."""

    value: int
    annotation: Annotation | None


@final
class Narrow(_Instruction):
    """A value that is known to be an instance of `classes`. A caught exception has no `value`."""

    value: int | None
    classes: int


@final
class MatchArgument(_Instruction):
    """What the sub-pattern at `position` of `case Class(a, b)` is matched against."""

    subject: int
    classes: int
    position: int


@final
class Opaque(_Instruction):
    """A value of which nothing is known."""


@final
class SetAttribute(_Instruction):
    receiver: int
    name: str
    value: int


@final
class SetItem(_Instruction):
    container: int
    key: int
    value: int


@final
class SetGlobal(_Instruction):
    name: str
    value: int


@final
class SetOuter(_Instruction):
    """An assignment to a `nonlocal` variable, which is found as for `Outer`."""

    depth: int
    register: int
    value: int


@final
class Delete(_Instruction):
    """`del target.name`, or without a name, `del target[...]`."""

    target: int
    name: str | None


@final
class Raise(_Instruction):
    value: int


@final
class Extend(_Instruction):
    """What `+=`, `|=` or `{**value}` adds to a container."""

    target: int
    value: int


Op: TypeAlias = (
    (Const | Parameter | Merge | Global | Outer | Import | ImportFrom | Attribute | Call | Item | Iterate)
    | (Build | Choose | Test | Operate | Format | MakeFunction | MakeClass | Decorate | Enter | Take | Typed)
    | (Narrow | Opaque | SetAttribute | SetItem | SetGlobal | SetOuter | Delete | Raise | Extend)
    | MatchArgument
)
_OpT = TypeVar("_OpT", bound=Op)


class Positions(Struct, array_like=True, gc=False):
    """The lines of one body. Each list runs parallel to its namesake in `Code`."""

    line: int
    end_line: int
    ops: list[int] = []
    arms: list[int] = []
    params: list[int] = []
    # The first and the last line of each.
    refusals: list[tuple[int, int]] = []


class ClassPositions(Struct, array_like=True, gc=False):
    """The lines of one class, of its annotations, and of the first assignment to each field."""

    line: int
    end_line: int
    annotations: dict[str, int] = {}
    fields: dict[str, int] = {}


class ClassDef(Struct, array_like=True, eq=False):
    """A class statement. Its body is lowered into the body around it, whose registers it refers to."""

    id: str
    # With the classes and functions around it.
    name: str
    positions: ClassPositions
    bases: tuple[int, ...]
    metaclass: int | None
    decorators: tuple[str, ...]
    members: dict[str, list[Source]] = {}
    annotations: dict[str, Annotation | None] = {}
    # The names that its methods assign on `self`.
    fields: dict[str, None] = {}

    @property
    def line(self) -> int:
        return self.positions.line

    @property
    def end_line(self) -> int:
        return self.positions.end_line

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_class, (_encode(self),)


class Code(Struct, array_like=True, eq=False):
    """A function, a lambda, a module body, or the `if __name__ == "__main__"` block of one."""

    id: str
    # With the classes and functions around it.
    name: str
    kind: Literal["function", "lambda", "module", "script"]
    positions: Positions
    # Parameter i is register i.
    params: tuple[Param, ...] = ()
    ops: list[Op] = []
    arms: list[Arm] = []
    returns: list[Source] = []
    # None unless it is a generator.
    yields: list[int] | None = None
    result: Annotation | None = None
    # What its own instructions define.
    functions: list[Code] = []
    classes: list[ClassDef] = []
    # The class in whose body it is defined, and whether its first parameter is an instance of it.
    owner: ClassDef | None = None
    takes_self: bool = False
    # The last part of each decorator's name.
    decorators: tuple[str, ...] = ()
    is_async: bool = False
    is_stub: bool = False
    # Whether a nested function assigns one of its variables.
    shares_variables: bool = False
    refusals: list[Refusal] = []
    ends_by_refusing: bool = False
    # The reads that counters make of themselves in order to be incremented.
    increments: tuple[Source, ...] = ()
    # Literals that could name code, and the names used in literal templates.
    strings: tuple[str, ...] = ()
    template_names: tuple[str, ...] = ()

    @property
    def line(self) -> int:
        return self.positions.line

    @property
    def end_line(self) -> int:
        return self.positions.end_line

    def find(self, kind: type[_OpT]) -> list[_OpT]:
        """Its instructions of one type, in order."""
        return [op for op in self.ops if type(op) is kind]

    def literals(self, registers: tuple[int, ...]) -> list[object]:
        """The values of those registers that hold a literal."""
        return [op.value for register in registers if type(op := self.ops[register]) is Const]

    def callee_name(self, call: Call) -> str:
        """The last name that one of its calls is written with. Empty if the callee is computed."""
        if call.method:
            return call.method
        callee = self.ops[call.callee]
        if type(callee) is MakeFunction:
            return self.functions[callee.index].name.rpartition(".")[2]
        return callee.name if type(callee) is Global or type(callee) is ImportFrom else ""

    def callee_names(self) -> set[str]:
        return {self.callee_name(call) for call in self.find(Call)}

    def __reduce__(self) -> tuple[Any, ...]:
        # MessagePack is faster, but only pickle keeps the identity of the objects that are shared.
        packed = _encode(replace(self, functions=[], classes=[], owner=None))
        return _load_code, (packed, self.functions, self.classes, self.owner)


class Unit(Struct, eq=False):
    """One file. Dicts stand in for sets, so that the same code always gives the same bytes."""

    body: Code
    scripts: list[Code] = []
    # Every function and lambda, and every class, with the body that defines it. Outer ones come first.
    functions: list[tuple[Code, Code]] = []
    classes: list[tuple[ClassDef, Code]] = []
    # The assignments to each global name in the module body.
    bindings: dict[str, list[Source]] = {}
    # The `Import` registers of `from x import *`.
    stars: list[int] = []
    # `__all__`, if it is there and made of literals.
    exported: list[str] | None = None
    # Attributes and globals that something here assigns, other than on `self` or in the module body.
    assigned: dict[str, None] = {}
    # (level, dotted name) of everything that it imports, members included.
    imports: dict[tuple[int, str], None] = {}
    used_attributes: dict[str, None] = {}
    # Methods that call their namesake on another object, as an override does on `super()`.
    super_calls: dict[str, None] = {}

    def bodies(self) -> list[Code]:
        return [self.body, *self.scripts, *(code for code, _ in self.functions)]


_encode = msgpack.Encoder().encode
_decode_code, _decode_class = msgpack.Decoder(Code).decode, msgpack.Decoder(ClassDef).decode


def _load_class(packed: bytes) -> ClassDef:
    return _decode_class(packed)


def _load_code(packed: bytes, functions: list[Code], classes: list[ClassDef], owner: ClassDef | None) -> Code:
    code = _decode_code(packed)
    code.functions, code.classes, code.owner = functions, classes, owner
    return code
