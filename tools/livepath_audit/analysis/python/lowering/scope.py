"""Names and registers while one body is lowered.

A name that has one certain value at a point of the body reads that register. Anywhere else (in a loop, after
a `try`, from a nested function) it reads a merge of everything that is ever assigned to it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.ir import ClassDef, Code, Source, Unit
from livepath_audit.syntax.python import File

_COULD_NAME_CODE = re.compile(r"[\w.][\w.:/-]*")
_MODULE_PREFIX = re.compile(r"((?:\w+\.){2,8}\w*)(?:%s)?")
_OBJECT_SUFFIX = re.compile(r"(?:\.\w+){1,8}:\w+")
_TEMPLATE_TAG = re.compile(
    r"\{[{%](.{1,500}?)[%}]\}|<%(.{1,500}?)%>|\$\{(.{1,500}?)\}|\{\w*(\.[\w.]+)[^{}]{0,40}\}", re.DOTALL
)
# `item.name`, and the quoted names of `item["name"]`, `map(attribute="name")` or `dictsort:"name"`.
_TEMPLATE_ATTRIBUTE = re.compile(r"""(?:\.|(?:\[|attr\w*[(=]|groupby\(|sort\w*:)\s*["'])([^\W\d]\w*)""")
# An override of Hydra's or jsonargparse's, such as `+model._target_=app.Model`.
_OVERRIDE = re.compile(r"(?:_target_|class_path)\s*[=:]\s*([\w.]+)")
_COMMAND = re.compile(r"\b(?:python[\d.]*|torchrun) +(?:-[^m ]\S* +){0,9}(-m [\w.]+|[\w./-]+\.py\b)")


def template_names(text: str) -> list[str]:
    """The attributes that a Jinja, Django, Mako or `str.format` template may read."""
    tags = (" ".join(groups) for groups in _TEMPLATE_TAG.findall(text))
    return [name for tag in tags for name in _TEMPLATE_ATTRIBUTE.findall(tag)]


def storable(text: str) -> str:
    """The text with its lone surrogates escaped, because the store holds UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _parts(node: ast.expr) -> list[ast.expr] | None:
    """The values that a display or a comprehension collects."""
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return node.elts
    if isinstance(node, ast.Dict):
        return [value for key, value in zip(node.keys, node.values, strict=True) if key]
    if isinstance(node, ast.DictComp):
        return [node.value]
    return [node.elt] if isinstance(node, ast.ListComp | ast.SetComp) else None


class Binding(Struct, gc=False):
    """The value of a name: one register, or one for each arm that leads here."""

    value: int | list[tuple[Binding, int]]
    # How many loops were around the assignment. In any other loop the value is not certain.
    loop: int


class Deferred(Struct):
    """A nested body that is still to be lowered, with what it sees of the place where it is defined."""

    code: Code
    statements: list[ast.stmt]
    shadows: dict[str, int]
    mangler: str


class Scope:
    """The state of lowering one body."""

    def __init__(
        self, unit: Unit, code: Code, parent: Scope | None, volatile: frozenset[str], file: File
    ) -> None:
        self.unit = unit
        self.file = file
        self.code = code
        self.parent = parent
        self.ops, self.lines = code.ops, code.positions.ops
        self.arm = 0
        self.loop = 0
        self.known: dict[str, Binding] = {}
        self.assigned: dict[str, list[Source]] = unit.bindings if code.kind == "module" else {}
        # Every assignment in order, so that a compound statement can tell what it changed.
        self.log: list[str] = []
        # Names that some function of the file declares global or nonlocal: a call may change them.
        self.volatile = volatile
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        # Comprehension variables, here and around the lambda that this scope is.
        self.shadows: dict[str, int] = {}
        self.inherited_shadows: dict[str, int] = {}
        # The class whose body is being lowered, and the one whose private names are mangled.
        self.in_class: ClassDef | None = None
        self.mangler = ""
        self.typing_only = False
        # The last part of the body's name, if it is a method or a nested function.
        self.member_name = code.name.rpartition(".")[2] if "." in code.name else ""
        self.deferred: list[Deferred] = []
        self.strings: dict[str, None] = {}
        # The names whose values it or a nested body uses, and the expressions that it assigns to each name.
        self.names_read: set[str] = set()
        self.results: list[tuple[str, ast.expr, int]] = []
        # What it adds to the collection that a name holds.
        self.appended: list[tuple[str, ast.expr, int]] = []
        self._merges: dict[str, int] = {}
        self._shared: dict[Hashable, int] = {}
        self.new_arm(0, True, code.line, False)

    def emit(self, op: ir.Op, line: int) -> int:
        register = len(self.ops)
        self.ops.append(op)
        self.lines.append(line)
        return register

    def shared(self, key: Hashable, op: ir.Op, line: int) -> int:
        """Like `emit`, but reuses the instruction with this key if it is in this arm or in arm 0."""
        register = self._shared.get(key)
        if register is None or self.ops[register].arm not in (0, self.arm):
            register = self._shared[key] = self.emit(op, line)
        return register

    def defer(self, code: Code, statements: list[ast.stmt]) -> None:
        self.deferred.append(Deferred(code, statements, self.shadows, self.mangler))

    def discard(self, node: ast.expr, register: int) -> int:
        """Nothing awaits, iterates or keeps the value of this expression."""
        op = self.ops[register]
        op = self.ops[op.value] if type(op) is ir.Typed else op
        if type(node) is ast.Call and type(op) is ir.Call:
            op.is_discarded = True
        elif type(op) is ir.Build and (parts := _parts(node)):
            for part, element in zip(parts, op.elements, strict=True):
                self.discard(part, element)
        return register

    @contextmanager
    def without_using(self, name: str) -> Iterator[None]:
        """Reading the name here does nothing with what it holds, as in `len(name)`."""
        was_read = name in self.names_read
        yield
        if not was_read:
            self.names_read.discard(name)

    def opaque(self) -> int:
        return self.shared(ir.Opaque, ir.Opaque(self.arm), 0)

    def constant(self, value: object) -> int:
        if (known := self._shared.get((type(value), value))) is not None:
            return known
        if type(value) is str:
            value = storable(value)
            if "{" in value and "." in value:
                self.code.template_names += tuple(template_names(value))
            if "_target_" in value or "class_path" in value:
                self.strings.update(dict.fromkeys(_OVERRIDE.findall(value)))
            self.note_command(value)
            if len(value) > 200:
                return self.emit(ir.Format(self.arm, ()), 0)
            if _COULD_NAME_CODE.fullmatch(value):
                self.strings[value] = None
        elif type(value) is bytes:
            value = value[:1]
        elif value is ...:
            value = ir.ELLIPSIS
        elif type(value) is complex or (type(value) is int and not -(2**63) <= value < 2**64):
            value = b"number"
        key = (type(value), value)
        if key not in self._shared:
            self._shared[key] = self.emit(ir.Const(0, value), 0)
        return self._shared[key]

    def note_command(self, text: str) -> None:
        """`"python -m app.cleanup --all"` names a module to run, and `"python job.py"` a file."""
        if " " in text and ("python" in text or "torchrun" in text):
            self.strings.update(dict.fromkeys(_COMMAND.findall(text[:2000])))

    def note_prefix(self, node: ast.expr) -> None:
        """`"app.plugins." + name` may name any module that starts so."""
        if (
            type(node) is ast.Constant
            and type(node.value) is str
            and (match := _MODULE_PREFIX.fullmatch(node.value))
        ):
            self.strings[f"{match[1]}*"] = None

    def note_suffix(self, node: ast.expr) -> None:
        """`f"{package}.health:app"` may name that object of any module that ends so."""
        if type(node) is ast.Constant and _OBJECT_SUFFIX.fullmatch(str(node.value)):
            self.strings[f"*{node.value!s}"] = None

    def new_arm(self, test: int, truth: bool, line: int, written: bool) -> int:
        self.code.arms.append(ir.Arm(self.arm, test, truth, written))
        self.code.positions.arms.append(line)
        return len(self.code.arms) - 1

    def mangled(self, name: str) -> str:
        private = self.mangler and name.startswith("__") and not name.endswith("__")
        return f"_{self.mangler}{name}" if private else name

    def is_global(self, name: str) -> bool:
        """Whether a name is surely global at this point of a function."""
        if name in self.globals:
            return True
        local = name in self.assigned or name in self.shadows
        return (
            self.code.kind == "function"
            and name in self.unit.bindings
            and not local
            and not self._enclosing(name)
        )

    def write(self, name: str, value: int, line: int) -> None:
        if self.in_class:
            self.in_class.members.setdefault(self.mangled(name), []).append(Source(value, self.arm))
        elif name in self.globals or self.code.kind == "script":
            self.unit.assigned.setdefault(name)
            self.emit(ir.SetGlobal(self.arm, name, value), line)
        elif name in self.nonlocals and (outer := self._enclosing(name)):
            self.emit(ir.SetOuter(self.arm, *outer, value), line)
            scope = self.parent
            while scope is not None:
                scope.code.shares_variables, scope = True, scope.parent
        else:
            self.assigned.setdefault(name, []).append(Source(value, self.arm))
            self.log.append(name)
            if name not in self.volatile:
                self.known[name] = Binding(value, self.loop)

    def read(self, name: str, line: int) -> int:
        self.names_read.add(name)
        if name == "TYPE_CHECKING":
            return self.constant(False)
        if name in self.shadows:
            return self.shadows[name]
        if self.in_class and (sources := self.in_class.members.get(self.mangled(name))):
            return (
                sources[0].register
                if len(sources) == 1
                else self.emit(ir.Merge(self.arm, tuple(sources)), line)
            )
        binding = self.known.get(name)
        if binding is not None and binding.loop == self.loop:
            value = binding.value
            return value if type(value) is int else self._join(binding, line)
        return self._merge_of(name, line)

    def _join(self, binding: Binding, line: int) -> int:
        if isinstance(binding.value, int):
            return binding.value
        sources = tuple(Source(self._join(each, line), arm) for each, arm in binding.value)
        binding.value = self.emit(ir.Merge(self.arm, sources), line)
        return binding.value

    def _merge_of(self, name: str, line: int) -> int:
        """A placeholder that `resolve_names` fills in, when it is known whether the name is local."""
        if name not in self._merges:
            self._merges[name] = self.emit(ir.Global(0, name), line)
        return self._merges[name]

    def _enclosing(self, name: str) -> tuple[int, int] | None:
        inner, scope, depth = self, self.parent, 1
        while scope is not None:
            if name in inner.inherited_shadows:
                return depth, inner.inherited_shadows[name]
            if name in scope.globals or scope.code.kind in ("module", "script"):
                return None
            if name in scope.assigned:
                scope.names_read.add(name)
                return depth, scope._merge_of(name, scope.code.line)
            inner, scope, depth = scope, scope.parent, depth + 1
        return None

    def forget(self, since: int) -> None:
        """Nothing certain is left of the names assigned since the log had this length."""
        for name in self.log[since:]:
            self.known.pop(name, None)

    def _discard_unread(self) -> None:
        made = {(name, at) for name, node, at in self.results if _parts(node) is not None}
        # A collection that came from elsewhere has other readers.
        appended = [
            each
            for each in self.appended
            if all((each[0], source.register) in made for source in self.assigned.get(each[0], ()))
        ]
        for name, node, register in (*self.results, *appended):
            if name in self.assigned and name not in self.names_read:
                self.discard(node, register)

    def resolve_names(self) -> None:
        """Fill in the placeholders, once the nested bodies have said which names they capture."""
        self.code.strings = tuple(self.strings)
        if self.code.kind in ("module", "script"):
            return
        if not self.names_read & {"locals", "vars", "eval"}:
            self._discard_unread()
        for name, register in self._merges.items():
            if name in self.assigned:
                self.ops[register] = ir.Merge(0, tuple(self.assigned[name]))
            elif name not in self.globals and (outer := self._enclosing(name)):
                self.ops[register] = ir.Outer(0, *outer)
