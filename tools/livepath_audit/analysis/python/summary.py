"""What other modules can know of a file without running it: its names, classes and imports, and no bodies.

Every run loads the summaries of all files, but the instructions only of those that it analyses again.
"""

from __future__ import annotations

import re
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import Entity
from livepath_audit.analysis.python.ir import Annotation, ClassDef, Code, Record, Unit

# Among the attributes of a reference, this stands for a call.
CALLED = "()"
_MOST_ALIAS_PARTS = 1000
_STARTS_WORK = re.compile(
    r"main|run|serve|start|launch|train|work|load|import|export|migrate|seed|sync|build|generate"
)
_LONGEST_REGISTRAR = 60
_WEB_PACKAGES = frozenset({"fastapi", "starlette", "flask", "quart"})
# Any other decorator may drive the coroutine or the generator itself.
_KEEP_LAZY = frozenset({"staticmethod", "classmethod", "override", "contextmanager", "asynccontextmanager"})


class Header(Entity, frozen=True, array_like=True, omit_defaults=True):
    """What a caller needs to know of a body. Most edits to the body leave it as it is."""

    # Unique in the file. Empty for the module body.
    key: str
    # The key of the class in whose body it is defined.
    owner: str = ""
    takes_self: bool = False
    # The position of the one parameter that it always returns, or -1.
    returned: int = -1
    builds_closures: bool = False
    always_refuses: bool = False
    is_generic: bool = False
    is_manager: bool = False
    # Whether a call only makes a coroutine or a generator, and runs none of the body.
    is_lazy: bool = False
    # Whether it, or a function inside it, stores one parameter under a key, as a registry's decorator does.
    registers: bool = False
    # The position of the parameter that it calls to make its only result, as a generic factory does, or -1.
    instantiates: int = -1


class Reference(Record, frozen=True):
    """An expression that may name something: where it starts, and the attributes that it then reads."""

    kind: Literal["function", "class", "global", "module", "text", "data", "other"]
    # A class's key, a global name, or the dotted name of a module with `level` leading dots.
    name: str = ""
    attributes: tuple[str, ...] = ()
    level: int = 0
    function: Header | None = None


class Binding(Record, frozen=True):
    """What the module body assigns to one global name."""

    references: tuple[Reference, ...]
    # Whether it is assigned once, at run time, to just what its reference names.
    is_certain: bool = False
    # The decorators of that definition.
    decorators: tuple[Reference, ...] = ()
    is_imported: bool = False
    # Its alternatives, if it is a union of types.
    union: tuple[Reference, ...] = ()
    # The types that it is built from in any other way, as `Item` in `list[Item]`.
    type_arguments: tuple[Reference, ...] = ()


class ClassSummary(Record, frozen=True):
    key: str
    name: str
    bases: tuple[Reference, ...]
    metaclass: tuple[Reference, ...]
    decorators: tuple[str, ...]
    members: dict[str, tuple[Reference, ...]]
    annotations: dict[str, Annotation | None]
    fields: tuple[str, ...]


class Summary(Record, frozen=True):
    lines: int
    # Whether it has a `__main__` test, or parses the command line as it loads.
    has_scripts: bool
    # Whether its top level calls a function only for the effect, as a script with no `__main__` test does.
    acts_on_import: bool
    bindings: dict[str, Binding]
    classes: list[ClassSummary]
    # (level, dotted name) of each star import, and of everything that it imports, members included.
    stars: list[tuple[int, str]]
    imports: list[tuple[int, str]]
    exported: list[str] | None
    # The keys of its pytest fixtures, by the name that a test asks for.
    fixtures: dict[str, list[str]]
    # Its part of each set of names that the index keeps for the whole program.
    names: dict[str, list[str]]
    # Whether running it only tries some functions on literals, as in `check_limit(1)`.
    is_trial: bool


def key_of(definition: Code | ClassDef) -> str:
    return (
        "" if type(definition) is Code and definition.kind == "module" else definition.id.rpartition("::")[2]
    )


def header_of(code: Code) -> Header:
    if code.kind == "module":
        return Header("")
    is_plain = code.yields is None
    returned = {source.register for source in code.returns} if is_plain and not code.result else set()
    position = returned.pop() if len(returned) == 1 else len(code.params)
    return Header(
        key_of(code),
        key_of(code.owner) if code.owner else "",
        code.takes_self,
        position if position < len(code.params) and code.params[position].kind == "positional" else -1,
        bool(code.functions) and not code.takes_self,
        code.ends_by_refusing and not code.returns and is_plain,
        any(name.startswith("singledispatch") for name in code.decorators),
        not is_plain and any(name.endswith("contextmanager") for name in code.decorators),
        (code.is_async or not is_plain) and _KEEP_LAZY.issuperset(code.decorators),
        bool(code.params) and any(map(_stores_parameter, (code, *code.functions))),
        _instantiated_parameter(code) if is_plain and not code.is_async else -1,
    )


def _instantiated_parameter(code: Code) -> int:
    made = code.ops[code.returns[0].register] if len(code.returns) == 1 else None
    if type(made) is not ir.Call or made.method is not None or made.callee >= len(code.params):
        return -1
    return made.callee if code.params[made.callee].kind == "positional" else -1


def _stores_parameter(code: Code) -> bool:
    stores = code.find(ir.SetItem) if len(code.ops) <= _LONGEST_REGISTRAR else ()
    values = (code.ops[each.value] for each in stores)
    return any(type(code.ops[op.value] if type(op) is ir.Take else op) is ir.Parameter for op in values)


def summarise(unit: Unit) -> Summary:
    reader, body = _Reader(unit), unit.body
    stars = (op for register in unit.stars if type(op := body.ops[register]) is ir.Import)
    return Summary(
        body.end_line,
        bool(unit.scripts) or "parse_args" in body.callee_names(),
        _acts_on_import(unit),
        {name: reader.binding(sources) for name, sources in unit.bindings.items()},
        [reader.class_summary(definition, code) for definition, code in unit.classes],
        [(op.level, op.module) for op in stars],
        list(unit.imports),
        unit.exported,
        _fixtures(unit),
        _names(unit),
        all(map(_is_trial, unit.scripts or [body])),
    )


def _is_trial(script: Code) -> bool:
    calls = [op for op in script.find(ir.Call) if script.callee_name(op) not in ("print", "pprint")]
    for call in calls:
        literals = script.literals(call.arguments)
        is_start = _STARTS_WORK.search(script.callee_name(call)) or any(
            "." in str(each) for each in literals if type(each) is str
        )
        if call.method or call.keywords or is_start or not 0 < len(literals) == len(call.arguments):
            return False
    return bool(calls)


def _acts_on_import(unit: Unit) -> bool:
    body = unit.body
    kept = {source.register for sources in unit.bindings.values() for source in sources}
    kept |= {op.decorator for op in body.find(ir.Decorate)} | {op.value for op in body.find(ir.Typed)}
    own = (ir.MakeFunction, ir.Decorate, ir.ImportFrom)
    return any(
        type(op) is ir.Call
        and at not in kept
        and not op.method
        and (type(body.ops[op.callee]) in own or body.callee_name(op) == "print")
        for at, op in enumerate(body.ops)
    )


def _names(unit: Unit) -> dict[str, list[str]]:
    members, descriptors = dict.fromkeys([*unit.bindings, *unit.assigned]), dict[str, None]()
    fields = dict[str, None]()
    for definition, code in unit.classes:
        made = (
            n for n, sources in definition.members.items() if type(code.ops[sources[0].register]) is ir.Call
        )
        fields.update(dict.fromkeys([*definition.annotations, *made]))
        members.update(dict.fromkeys([*definition.members, *definition.annotations, *definition.fields]))
        for name, sources in definition.members.items():
            if any(
                type(code.ops[each.register]) not in (ir.MakeFunction, ir.Const, ir.Build) for each in sources
            ):
                descriptors[name] = None
    definitions: list[Code | ClassDef] = [each for each, _ in unit.functions]
    definitions += (each for each, _ in unit.classes)
    incremented = (code.ops[each.register] for code in unit.bodies() for each in code.increments)
    return {
        "members": list(members),
        "fields": list(fields),
        "descriptors": list(descriptors),
        "callables": list(dict.fromkeys(each.name.rpartition(".")[2] for each in definitions)),
        "properties": [
            each.name.rpartition(".")[2]
            for each, _ in unit.functions
            if any(name.endswith("property") for name in each.decorators)
        ],
        "applications": _applications(unit),
        "loadable": _loadable(unit),
        "assigned": list(unit.assigned),
        "used": list(unit.used_attributes),
        "super_calls": list(unit.super_calls),
        "decorated": [f"{decorator} {each.name}" for each in definitions for decorator in each.decorators],
        "counters": [op.name for op in incremented if isinstance(op, ir.Global | ir.Attribute)],
    }


def _loadable(unit: Unit) -> list[str]:
    """The words in its strings that may name a module: in a dotted name, or beside an import by name."""
    imports = "import_module" in unit.used_attributes or (0, "importlib.import_module") in unit.imports
    texts = (text for code in unit.bodies() for text in code.strings if imports or "." in text)
    return list(dict.fromkeys(word for text in texts for word in re.split("[.:/]", text)))


def _applications(unit: Unit) -> list[str]:
    """The class of each web application that it makes."""
    if _WEB_PACKAGES.isdisjoint(name.partition(".")[0] for _, name in unit.imports):
        return []
    called = (code.callee_name(op) for code in unit.bodies() for op in code.find(ir.Call))
    return [name for name in called if name.lower() in _WEB_PACKAGES and name[0].isupper()]


def _fixtures(unit: Unit) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for code, parent in unit.functions:
        if "fixture" in code.decorators:
            name = decorator_keywords(code, parent).get("name") or code.name.rpartition(".")[2]
            found.setdefault(str(name), []).append(key_of(code))
    return found


def decorator_keywords(code: Code, parent: Code) -> dict[str, object]:
    """The literal keyword arguments of a function's decorators."""
    found: dict[str, object] = {}
    ops, index = parent.ops, parent.functions.index(code)
    at = next(at for at, op in enumerate(ops) if type(op) is ir.MakeFunction and op.index == index)
    for op in ops[at + 1 : at + 1 + len(code.decorators)]:
        if type(op) is ir.Decorate and type(call := ops[op.decorator]) is ir.Call:
            found.update(
                (name, given.value) for name, r in call.keywords if type(given := ops[r]) is ir.Const
            )
    return found


def references(unit: Unit, code: Code, register: int) -> tuple[Reference, ...]:
    return _Reader(unit).read(code, register)


class _Reader:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._enclosing: dict[Code, Code] = {}

    def binding(self, sources: list[ir.Source]) -> Binding:
        body = self._unit.body
        found = tuple(each for source in sources for each in self.read(body, source.register))
        is_imported = all(type(body.ops[each.register]) in (ir.Import, ir.ImportFrom) for each in sources)
        op, decorators = body.ops[sources[0].register], list[Reference]()
        while type(op) is ir.Decorate:
            decorators += self.read(body, op.decorator)
            op = body.ops[op.target]
        if isinstance(op, ir.Import | ir.ImportFrom):
            is_certain = not op.typing_only
        else:
            is_certain = type(op) in (ir.MakeFunction, ir.MakeClass, ir.Const)
        is_certain = is_certain and len(sources) == len(found) == 1
        return Binding(found, is_certain, tuple(decorators), is_imported, *self._alias(sources))

    def _alias(self, sources: list[ir.Source]) -> tuple[tuple[Reference, ...], tuple[Reference, ...]]:
        """The alternatives and the type arguments of `Shape = Annotated[Circle | list[Square], ...]`."""
        body, pending = self._unit.body, [(each.register, False) for each in sources]
        alternatives, arguments, is_union = list[Reference](), list[Reference](), False
        for register, is_argument in islice(pending, _MOST_ALIAS_PARTS):
            op = body.ops[register]
            if type(op) is ir.Operate and op.operator == "|":
                pending += ((each, is_argument) for each in op.operands)
                is_union |= not is_argument
            elif type(op) is ir.Typed or type(op) is ir.Take:
                pending.append((op.value, is_argument))
            elif type(op) is ir.Item:
                generic = self.read(body, op.container)
                name = "".join((each.name, *each.attributes)[-1] for each in generic[:1])
                key = body.ops[op.key]
                parts = key.elements if type(key) is ir.Build else (op.key,)
                wraps = name in ("Annotated", "Union", "Optional")
                parts = parts[:1] if name == "Annotated" else parts
                pending += ((each, is_argument or not wraps) for each in parts)
                is_union |= wraps and not is_argument
                (arguments if is_argument else alternatives).extend(() if wraps else generic)
            elif type(op) is ir.Const and type(op.value) is str and register != sources[0].register:
                (arguments if is_argument else alternatives).append(Reference("global", op.value))
            else:
                (arguments if is_argument else alternatives).extend(self.read(body, register))
        return tuple(alternatives) if is_union else (), tuple(arguments)

    def class_summary(self, definition: ClassDef, code: Code) -> ClassSummary:
        members = {
            name: tuple(each for source in sources for each in self.read(code, source.register))
            for name, sources in definition.members.items()
        }
        return ClassSummary(
            key_of(definition),
            definition.name,
            tuple(each for register in definition.bases for each in self.read(code, register)),
            () if definition.metaclass is None else self.read(code, definition.metaclass),
            definition.decorators,
            members,
            definition.annotations,
            tuple(definition.fields),
        )

    def read(self, code: Code, register: int, depth: int = 0) -> tuple[Reference, ...]:
        op = code.ops[register]
        match op:
            case ir.MakeFunction():
                return (Reference("function", function=header_of(code.functions[op.index])),)
            case ir.MakeClass():
                return (Reference("class", key_of(code.classes[op.index])),)
            case ir.Global():
                return (Reference("global", op.name),)
            case ir.ImportFrom():
                return (Reference("module", op.module, (op.name,), op.level),)
            case ir.Import():
                return (
                    Reference(
                        "module", op.module.partition(".")[0] if op.gives_top else op.module, (), op.level
                    ),
                )
            case ir.Const():
                return () if op.value is None else (Reference("text" if type(op.value) is str else "data"),)
            case _ if depth > 12:
                pass
            case ir.Outer():
                self._enclosing = self._enclosing or dict(self._unit.functions)
                for _ in range(op.depth):
                    code = self._enclosing[code]
                return self.read(code, op.register, depth + 1)
            case ir.Attribute():
                return _extended(self.read(code, op.receiver, depth + 1), op.name)
            case ir.Take() | ir.Typed():
                return self.read(code, op.value, depth + 1)
            case ir.Item():
                return self.read(code, op.container, depth + 1)
            case ir.Decorate():
                return self.read(code, op.target, depth + 1)
            case ir.Merge() | ir.Choose():
                return tuple(each for option in op.options[:8] for each in self.read(code, option, depth + 4))
            case ir.Call():
                return _extended(self.read(code, op.callee, depth + 1), *filter(None, (op.method, CALLED)))
        return (Reference("other"),)


def _extended(bases: tuple[Reference, ...], *names: str) -> tuple[Reference, ...]:
    return tuple(replace(base, attributes=(*base.attributes, *names)) for base in bases) or (
        Reference("other"),
    )
