"""The cheap reading of a module, for the far parts of a very large tree.

An outlined module takes no part in the points-to analysis. Each of its bodies is scanned once, and gets an
edge to every definition that it names and to the junction of every attribute that it uses. Each method is
reached from the junction of its name once its class is built. That is rapid type analysis by names alone, and
the solver does the rest. To the other modules, it is like a library: what they get from it is UNKNOWN, and
what it names of theirs is called with unknown arguments. Branches and settings are not followed.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir, stdlib
from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values, rule
from livepath_audit.analysis.python.flow import (
    attributes,
    calls,
    classes,
    escapes,
    externals,
    handoff,
    interpreter,
    loading,
    native,
    reflection,
    types,
)
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.escapes import CONSTRUCTORS, HANDED_ON
from livepath_audit.analysis.python.flow.patterns import matcher, patterns
from livepath_audit.analysis.python.flow.state import Flow, Frame, Site, junction_of
from livepath_audit.analysis.python.flow.values import (
    DATA,
    TEXT,
    ClassObject,
    External,
    Function,
    ModuleObject,
)
from livepath_audit.analysis.python.hierarchy import DYNAMIC_BASE, Class
from livepath_audit.analysis.python.index import Meaning, Variable
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.places import OWN_LINE, Body, Junction, Place, body_of
from livepath_audit.analysis.python.summary import header_of, key_of
from livepath_audit.project.roles import Role

# Functions that do what reading these attributes does.
_INTROSPECTION = {
    "builtins.type": "__class__",
    "builtins.vars": "__dict__",
    "typing.get_type_hints": "__annotations__",
    "inspect.get_annotations": "__annotations__",
}


class _Named(AbstractValue, frozen=True):
    """The definitions that an expression names. It never leaves the scan."""

    meanings: tuple[Any, ...]


class _Object(AbstractValue, frozen=True):
    """An object whose members are known: `self`, what a constructor gives, or with `after`, `super()`."""

    cls: Class
    is_exact: bool
    after: int = 0
    # Whether it is the object's class that is meant.
    is_class: bool = False


def reach(flow: Flow, meanings: Iterable[Meaning | Variable], place: Place, line: int, doubt: str) -> None:
    """A place calls or hands on what a name means."""
    for meaning in meanings:
        if isinstance(meaning, Body | Class | Variable) and not meaning.home.is_outlined:
            flow.add_edge(place, Junction(meaning.home, meaning), line, doubt)
            _reach_followed(flow, meaning)
        elif isinstance(meaning, Body):
            owner = flow.index.owner(meaning) if meaning.header.takes_self else None
            flow.add_edge(place, meaning, line, doubt, (owner,) if owner else ())
        elif isinstance(meaning, Class):
            flow.add_edge(place, meaning, line, doubt)
            if not doubt and (definer := meaning.definer("__init__")):
                reach(flow, flow.index.methods(definer, "__init__"), place, line, doubt)
        elif isinstance(meaning, Variable):  # Its module may be loaded lazily.
            flow.add_edge(place, body_of(meaning.home), line, doubt)
        elif isinstance(meaning, str):
            native.publish(flow, meaning, place, doubt or HANDED_ON)
        elif meaning is not None:
            if meaning.has_file:
                flow.add_edge(place, body_of(meaning), line, doubt)
            flow.escape(ModuleObject(meaning))


@rule
def _reach_followed(flow: Flow, meaning: Body | Class | Variable) -> None:
    junction = Junction(flow.home, meaning)
    flow.add_edge(junction, globals_.module_frame(flow).body, 0)
    if isinstance(meaning, Variable):
        flow.escape(globals_.value_of(flow, flow.module, meaning.name))
        return
    found: Values = ClassObject(meaning) if isinstance(meaning, Class) else None
    if isinstance(meaning, Body):  # Its name may hold a wrapper of it.
        name, owner = meaning.header.key.partition("#")[0].rpartition(".")[2], flow.index.owner(meaning)
        found = (
            classes.bound_member(flow, owner, name) if owner else globals_.value_of(flow, flow.module, name)
        )
    flow.each(found, lambda each: escapes.enter(flow, each, junction, 0, ""))


@rule
def _reach_members(flow: Flow, cls: Class, junction: Junction, glob: str) -> None:
    for holder in (*cls.mro, *cls.subclasses()):
        for name in filter(matcher(glob).fullmatch, holder.members()):
            reach(flow, flow.index.methods(holder, name), junction, 0, reflection.REFLECTED)


class Outline:
    """The scan of one module. `frames` is for the caller to look at and let go."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._index, self._module = flow, flow.index, flow.module
        self._globals: dict[str, Values] = {}
        self.frames: dict[Code, Frame] = {}
        # The body that is being scanned, the first line on which it uses each attribute, and what it reaches.
        self._frame: Frame
        self._uses: dict[str, int] = {}
        self._reached: set[object] = set()
        # Its variables that have several assignments, each with its line.
        self._merges: list[tuple[ir.Merge, int]] = []
        self._has_guards = bool(flow.program.project.config.guards)
        unit, known = flow.unit, flow.index.known
        self._modelled = known.renderers | known.loaders
        for code, parent in flow.codes.values():
            self._scan(code, self.frames[parent] if parent else None)
        body = self._frame = self.frames[unit.body]
        if self._module.parent:
            globals_.load(flow, self._module.parent, body.site_at(1))
        for hook in ("__getattr__", "__dir__"):
            reach(
                flow, self._index.origins(self._module, hook), body.body, OWN_LINE, f"Python may call {hook}"
            )

    def _scan(self, code: Code, outer: Frame | None) -> None:
        flow, lines = self._flow, code.positions.ops
        frame = self._frame = self.frames[code] = Frame(
            flow, Body(self._module, header_of(code)), code, outer
        )
        held, uses, steps = frame.held, self._uses, _STEPS
        for op in code.ops:
            kind = type(op)
            # Nearly all instructions of a body are one of these cases, or do nothing.
            if type(op) is ir.Attribute and held[op.receiver] is UNKNOWN:
                uses.setdefault(op.name, lines[len(held)])
                held.append(UNKNOWN)
            elif kind in steps:
                held.append(steps[kind](self, op))
            else:
                held.append(UNKNOWN)
        for merge, line in self._merges:
            for source in merge.sources:
                self._hand_on(held[source.register], line)
        if "__path__" in uses:
            loading.on_unknown_path(frame.site_at(uses["__path__"]))
        for name, line in uses.items():
            if name in flow.program.native_names:
                escapes.match_by_name(name, frame.site_at(line))
            elif name in self._index.member_names:  # The index already says that the name is wanted.
                flow.add_edge(frame.body, junction_of(name), line)
        uses.clear()
        self._merges.clear()
        self._reached.clear()
        self._finish(frame)

    def _finish(self, frame: Frame) -> None:
        flow, code = self._flow, frame.code
        if frame.outer and frame.outer.code.kind == "module" and not code.owner:
            # Whoever calls it has imported its module, if only lazily.
            flow.add_edge(frame.body, frame.outer.body, code.line)
        for param in code.params if code.decorators else ():
            if param.annotation and param.annotation.name not in stdlib.TEXT_TYPES:
                named = types.classes_in(flow, param.annotation, self._module)
                models = [
                    each
                    for each in named
                    if each.is_model or each.validates_itself or escapes.may_be_schema(each)
                ]
                reach(flow, models, frame.body, code.line, HANDED_ON)
        calls.add_refusals(frame)
        reflection.mention_strings(frame)
        loading.use_literal_templates(frame)

    def _reach(self, meanings: tuple[Any, ...], doubt: str, line: int = 0) -> None:
        if (meanings, doubt) not in self._reached:
            self._reached.add((meanings, doubt))
            reach(self._flow, meanings, self._frame.body, line or self._frame.line, doubt)

    def _hand_on(self, value: Values, line: int = 0) -> Values:
        if type(value) is _Named:
            self._reach(value.meanings, HANDED_ON, line)
        elif type(value) is ModuleObject:
            self._reach((value.module,), HANDED_ON, line)
        elif type(value) is External and self._flow.program.exports:
            native.on_take(value, self._frame.site_at(line or self._frame.line))
        return value

    def _lost(self, found: Values) -> Values:
        """What reflection finds may be called, here or anywhere."""
        flow, body, line = self._flow, self._frame.body, self._frame.line
        flow.each(found, lambda each: escapes.enter(flow, each, body, line, reflection.REFLECTED))
        return UNKNOWN

    def _value(self, meanings: list[Any]) -> Values:
        if len(meanings) == 1 and isinstance(meanings[0], str):
            return External(meanings[0])
        if len(meanings) == 1 and not isinstance(meanings[0], Body | Class | Variable):
            return ModuleObject(meanings[0])
        # What one of this module's own variables holds was handed on when it was assigned.
        meanings = [
            each for each in meanings if not (isinstance(each, Variable) and each.home is self._module)
        ]
        return _Named(tuple(meanings)) if meanings else UNKNOWN

    def _global(self, op: ir.Global) -> Values:
        name = op.name
        if name not in self._globals:
            if name[:2] == "__" and name != "__import__" and name not in self._flow.unit.bindings:
                loading.on_location(self._module, name, self._frame)
                return UNKNOWN
            builtin = [f"builtins.{name}"] if name in interpreter.BUILTINS else []
            self._globals[name] = self._value(self._index.origins(self._module, name) or builtin)
        return self._globals[name]

    def _import(self, op: ir.Import | ir.ImportFrom) -> Values:
        if op.typing_only:
            return UNKNOWN
        site = self._frame.site(op)
        if type(op) is ir.Import:
            return globals_.execute_import(op, site)
        module = globals_.import_module(op.level, op.module, site)
        native.on_import(member := self._member(module, op.name, HANDED_ON), site)
        return member

    def _member(self, receiver: Values, name: str, doubt: str) -> Values:
        """An attribute. A method that is found is reached at once, with this doubt."""
        index, frame = self._index, self._frame
        if type(receiver) is ModuleObject:
            module = receiver.module
            if child := index.modules.child(module, name):
                globals_.load(self._flow, child, frame.site_at(frame.line))
            if not (found := index.origins(module, name)):
                return self._in_flow(receiver, name)
            return self._value(found)
        if type(receiver) is External:
            return self._in_flow(receiver, name)
        if type(receiver) is _Named:
            self._hand_on(receiver)
            if len(receiver.meanings) == 1 and isinstance(receiver.meanings[0], Class):
                receiver = _Object(receiver.meanings[0], True, is_class=True)
        if type(receiver) is _Object and name in ("__class__", "__dict__", "__annotations__"):
            return self._introspect(receiver, name)
        definer = receiver.cls.definer(name, receiver.after) if type(receiver) is _Object else None
        if definer and type(receiver) is _Object and (receiver.is_exact or receiver.after):
            found = index.class_member(definer, name)
            if found and all(isinstance(each, Body) for each in found):
                self._reach(tuple(found), doubt)
                is_assigned = name in index.assigned or receiver.cls.has_field(name)
                if name in CONSTRUCTORS or (receiver.is_exact and not is_assigned):
                    return _Named(tuple(found)) if not doubt else UNKNOWN
        self._uses.setdefault(name, frame.line)
        return UNKNOWN

    def _introspect(self, subject: Values, name: str) -> Values:
        if type(subject) is _Named and name == "__annotations__":
            for each in subject.meanings:
                if isinstance(each, Body | Class):
                    value = Function(each) if isinstance(each, Body) else ClassObject(each)
                    reflection.annotations_of(value, self._frame.site_at(self._frame.line))
        elif type(subject) is _Object and name == "__annotations__":
            self._introspect(_Named((subject.cls,)), name)
        elif type(subject) is _Object and name == "__class__":
            return _Object(subject.cls, subject.is_exact, is_class=True)
        elif name == "__dict__" and (type(subject) is not _Object or subject.is_class):
            self._reflect(subject, "*")
        return UNKNOWN

    def _reflect(self, subject: Values, glob: str) -> None:
        """A computed name may select any matching member of an object whose class is known."""
        for cls in _classes(subject):
            junction = Junction(cls.home, (cls, glob))
            self._flow.add_edge(self._frame.body, junction, self._frame.line)
            _reach_members(self._flow, cls, junction, glob)

    def _in_flow(self, receiver: AbstractValue, name: str) -> Values:
        found = attributes.load(receiver, name, self._frame.site_at(self._frame.line))
        return found if type(found) is External else self._lost(found)

    def _site(self, op: ir.Call) -> Site:
        """The call, for a handler of the full analysis."""
        frame = self._frame

        def plain(register: int) -> Values:
            return UNKNOWN if type(frame.held[register]) in (_Named, _Object) else frame.held[register]

        args, keywords = list(map(plain, op.arguments)), [(key, plain(each)) for key, each in op.keywords]
        site = frame.sites[len(frame.held)] = Site(self._flow, frame, 0, frame.line, args, keywords, op)
        return site

    def _check_guard(self, callee: str, op: ir.Call) -> None:
        calls.check_guard(callee, Site(self._flow, self._frame, 0, self._frame.line, call=op))

    def _call(self, op: ir.Call) -> Values:
        flow, callee = self._flow, self._frame.held[op.callee]
        if self._has_guards:
            self._check_guard(self._frame.code.callee_name(op), op)
        if op.method:
            if op.method in self._modelled and type(callee) is not External:
                flow.call_unknown(self._site(op))
            self._passed(op, externals.takes_plugin(flow, op.method))
            if callee is UNKNOWN:
                self._uses.setdefault(op.method, self._frame.line)
                return UNKNOWN
            callee = self._member(callee, op.method, "")
        if type(callee) is External:
            return self._call_outside(callee, op)
        if type(callee) is _Object and callee.is_class:
            callee = _Named((callee.cls,)) if callee.is_exact else UNKNOWN
        if type(callee) is not _Named:
            return UNKNOWN
        self._reach(callee.meanings, "")
        for each in callee.meanings if self._has_guards else ():
            if isinstance(each, Body | Class):
                key = each.header.key if isinstance(each, Body) else each.key
                self._check_guard(f"{each.home.name}.{key}", op)
        first = callee.meanings[0]
        if len(callee.meanings) == 1 and isinstance(first, Class):
            return UNKNOWN if first.metaclass or first.definer("__new__") else _Object(first, True)
        return callee if isinstance(first, Body) and first.header.is_manager else UNKNOWN

    def _call_outside(self, callee: External, op: ir.Call) -> Values:
        flow, frame, name = self._flow, self._frame, callee.name
        if name == "builtins.super":
            owner = self._index.owner(frame.body)
            return (
                _Object(owner, not owner.has_outlined_subclasses, 1)
                if owner and not op.arguments
                else UNKNOWN
            )
        if name in externals.MAKES_CLASS and len(op.arguments) > 1:
            self._reflect(_Named(tuple(self._classes_among(op.arguments[1:2]))), "*")
        elif name == "builtins.getattr" and len(op.arguments) > 1:
            names = patterns(frame, op.arguments[1])
            if "*" not in "".join(names):
                for each in names:
                    self._hand_on(self._member(frame.held[op.arguments[0]], each, HANDED_ON))
                return UNKNOWN
            for glob in names:
                self._reflect(frame.held[op.arguments[0]], glob)
        elif name in _INTROSPECTION and op.arguments:
            found = self._introspect(frame.held[op.arguments[0]], _INTROSPECTION[name])
            if found is not UNKNOWN:
                return found
        elif name == "inspect.getmembers" and op.arguments:
            self._reflect(frame.held[op.arguments[0]], "*")
        if name not in flow.program.is_special:
            is_loader = name in self._modelled or name.rpartition(".")[2] in self._modelled
            flow.program.is_special[name] = is_loader or bool(externals.special_handler(flow.program, name))
        if flow.program.is_special[name]:
            self._passed(op, name.rpartition(".")[2] in self._index.known.loaders)
            return self._lost(flow.call_external(callee, self._site(op)))
        if self._has_guards:
            self._check_guard(name, op)
        top, known = name.partition(".")[0], self._index.known
        is_plain = top in known.trusted_packages or top in known.tensor_packages or top in known.data_packages
        self._passed(op, not is_plain)
        return callee if name.rpartition(".")[2] in known.transparent else UNKNOWN

    def _passed(self, op: ir.Call, is_foreign: bool) -> Values:
        """A foreign library may call the methods of a class or an object that it is given."""
        registers = [*op.arguments, *(register for _, register in op.keywords)] if is_foreign else []
        for cls in self._classes_among(filter(None, registers)):  # Register 0 is `self`.
            handoff.expose(self._flow, cls)
        return UNKNOWN

    def _classes_among(self, registers: Iterable[int]) -> Iterator[Class]:
        for register in registers:
            if type(given := self._frame.code.ops[register]) is ir.Build:
                yield from self._classes_among(filter(None, given.elements))
            yield from _classes(self._frame.held[register])

    def _operate(self, op: ir.Operate) -> Values:
        for operand in op.operands if op.operator in ("|", "&") else ():
            self._hand_on(self._frame.held[operand])  # A union of types, or a library's combination.
        return UNKNOWN

    def _match_argument(self, op: ir.MatchArgument) -> Values:
        self._reflect(self._frame.held[op.classes], "*")
        return UNKNOWN

    def _item(self, op: ir.Item) -> Values:
        frame = self._frame
        source = frame.held[op.container]
        self._hand_on(frame.held[op.key])
        if source == External("sys.modules"):
            return self._lost(loading.imported(frame.site(op), op.key))
        container = frame.code.ops[op.container]
        if type(container) is ir.Call and frame.code.callee_name(container) == "globals":
            return self._lost(reflection.lookup(ModuleObject(self._module), op.key, frame.site(op)))
        if type(container) is ir.Attribute and container.name == "__dict__":
            return self._lost(reflection.lookup(UNKNOWN, op.key, frame.site(op)))
        return source if type(source) is _Named else UNKNOWN  # It may be a generic class.

    def _parameter(self, op: ir.Parameter) -> Values:
        if op.position or not self._frame.code.takes_self:
            return UNKNOWN
        owner = self._index.owner(self._frame.body)
        return _Object(owner, not owner.has_outlined_subclasses) if owner else UNKNOWN

    def _merge(self, op: ir.Merge) -> Values:
        if interpreter.is_plain_copy(self._frame, op):
            return self._frame.held[op.sources[0].register]
        self._merges.append((op, self._frame.line))
        return UNKNOWN

    def _make_function(self, op: ir.MakeFunction) -> Values:
        code = self._frame.code.functions[op.index]
        function = _Named((Body(self._module, header_of(code)),))
        return self._hand_on(function) if code.kind == "lambda" else function

    def _decorate(self, op: ir.Decorate) -> Values:
        """The decorated name still stands for the function, which the decorator may also call or keep."""
        decorator, target = self._frame.held[op.decorator], self._frame.held[op.target]
        name = decorator.name.rpartition(".")[2] if type(decorator) is External else ""
        if type(decorator) is _Named:
            self._reach(decorator.meanings, "")
        if name in self._index.known.transparent or name in stdlib.DESCRIPTORS:
            return target
        for cls in _classes(target):  # The decorator may call its methods, as a library may.
            handoff.expose(self._flow, cls)
        return self._hand_on(target)

    def _enter(self, op: ir.Enter) -> Values:
        manager, frame = self._frame.held[op.manager], self._frame
        own: Place | None = None
        if type(manager) is _Object and manager.cls.definer("__aenter__" if op.is_async else "__enter__"):
            own = manager.cls
        elif type(manager) is _Named and type(frame.code.ops[op.manager]) is ir.Call:
            own = manager.meanings[0]
        if own:
            self._flow.guards.append(
                ("scope", frame.body, frame.line, frame.line, op.text, (own,), Stage.PRODUCTION)
            )
        return UNKNOWN

    def _set_attribute(self, op: ir.SetAttribute) -> Values:
        if op.name in self._index.descriptor_names:  # It may run a setter.
            self._uses.setdefault(op.name, self._frame.line)
        for cls in self._classes_among([op.value]) if op.name == "__class__" else ():
            for name, definer in cls.all_members().items():
                self._flow.reach(self._index.methods(definer, name), cls, OWN_LINE, HANDED_ON)
        return UNKNOWN

    def _make_class(self, op: ir.MakeClass) -> Values:
        flow, index, frame = self._flow, self._index, self._frame
        definition = frame.code.classes[op.index]
        cls = index.class_at(self._module, key_of(definition))
        for register in (*definition.bases, definition.metaclass):
            if register is not None and (register == definition.metaclass or DYNAMIC_BASE in cls.outside):
                self._hand_on(frame.held[register])
        for base in cls.bases:
            flow.add_edge(cls, base, OWN_LINE)
        flow.add_edge(cls, body_of(self._module), OWN_LINE)
        is_registered = (
            cls.is_enum or cls.is_stored or cls.metaclass or cls.definer("__init_subclass__", after=1)
        )
        is_listed = cls.bases and "__subclasses__" in index.used_attributes
        if is_registered or cls.may_register_itself or is_listed or self._module.role is Role.TEST:
            flow.add_edge(frame.body, cls, frame.line, HANDED_ON)
        options = (each.register for sources in definition.members.values() for each in sources)
        for held in () if all(map(stdlib.is_standard, cls.outside)) else self._classes_among(options):
            handoff.expose(flow, held)
        self._add_members(cls)
        return _Named((cls,))

    def _add_members(self, cls: Class) -> None:
        flow, index, special = self._flow, self._index, cls.special_members()
        for name in cls.members():
            found = [each for each in index.class_member(cls, name) if isinstance(each, Body | Class)]
            if not found:
                continue
            if name in special:
                reach(flow, found, cls, OWN_LINE, f"Python or a library may call {name}")
            elif flow.program.project.is_library(self._module.path) and name[0] != "_":
                reach(flow, found, cls, OWN_LINE, "on an object that the public API may give out")
            if name not in CONSTRUCTORS:
                reach(flow, found, junction_of(name), 0, f"matched by the name {name}")
        for base in cls.outside:
            native.publish(flow, base, cls, "a Python subclass inherits it")
            heirs = [each for each in cls.bases if base in each.outside]
            for ancestor in () if stdlib.is_inert(base) else cls.mro:
                if not any(ancestor in each.lineage for each in heirs):
                    for name, doubt in handoff.hooks_of(flow, ancestor, base):
                        reach(flow, index.methods(ancestor, name), cls, OWN_LINE, doubt)
        if cls.is_record or escapes.may_be_schema(
            cls
        ):  # Parsing one builds the records that its fields declare.
            named = (
                each
                for field in cls.annotations().values()
                for each in types.classes_in(flow, field, cls.home)
            )
            built = [
                each
                for each in named
                if each.is_record or each.validates_itself or escapes.may_be_schema(each)
            ]
            reach(flow, built, cls, OWN_LINE, "named in an annotation")
        for ancestor in cls.mro if cls.reads_fields else ():
            handoff.read_namesakes(flow, ancestor)


def _classes(value: Values) -> list[Class]:
    """The classes that an expression names, or is an instance of."""
    if type(value) is _Named:
        return [each for each in value.meanings if isinstance(each, Class)]
    return [value.cls] if type(value) is _Object else []


# Any other instruction gives UNKNOWN.
_STEPS: dict[type, Any] = {
    ir.Const: lambda self, op: TEXT if type(op.value) is str else DATA,
    ir.Parameter: Outline._parameter,
    ir.Merge: Outline._merge,
    ir.Global: Outline._global,
    ir.Outer: lambda self, op: self._frame.enclosing(op.depth).held[op.register],
    ir.Import: Outline._import,
    ir.ImportFrom: Outline._import,
    ir.Attribute: lambda self, op: self._member(self._frame.held[op.receiver], op.name, HANDED_ON),
    ir.Call: Outline._call,
    ir.Item: Outline._item,
    ir.Operate: Outline._operate,
    ir.MatchArgument: Outline._match_argument,
    ir.MakeFunction: Outline._make_function,
    ir.MakeClass: Outline._make_class,
    ir.Decorate: Outline._decorate,
    ir.Enter: Outline._enter,
    ir.SetAttribute: Outline._set_attribute,
    ir.Delete: lambda self, op: self._member(UNKNOWN, op.name, HANDED_ON) if op.name else UNKNOWN,
    **dict.fromkeys(
        (ir.Take, ir.Raise, ir.SetGlobal, ir.SetOuter),
        lambda self, op: self._hand_on(self._frame.held[op.value]),
    ),
}
