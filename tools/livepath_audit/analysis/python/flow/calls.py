"""Calling functions, classes and callable objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Guard, Place
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import UNKNOWN, Cell, Held, Value
from livepath_audit.analysis.python.flow.values import (
    IDENTITY,
    ClassObject,
    Closure,
    Container,
    Descriptor,
    External,
    Frame,
    Function,
    Guess,
    Instance,
    Model,
    Partial,
    Site,
    TypeOf,
)
from livepath_audit.analysis.python.ir import Code

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.classes import Class
    from livepath_audit.analysis.python.flow.program import Program

# Each use of a decorator gets its own copy, so that wrapping a live function does not revive a dead one.
# This many operations may be copied for one function, after which its callers share a frame.
_COPY_BUDGET = 20_000


class Calls:
    def __init__(self, program: Program) -> None:
        self.program, self.flow, self.classes = program, program.flow, program.classes
        self._copied: Counter[Code] = Counter()

    def call(self, callee: Held, site: Site) -> Held:
        return self.flow.map(callee, lambda value: self._call(value, site))

    def _call(self, value: Value, site: Site) -> Held:
        if value in site.targets:
            return None
        site.targets[value] = self.flow.stage
        if isinstance(value, Function):
            return self._invoke(value, site)
        if isinstance(value, External):
            return self.program.externals.call(value, site)
        if isinstance(value, ClassObject):
            return self.construct(value, site)
        if isinstance(value, Instance):
            if site.decorating and value.cls.definer("__enter__") and value.cls.inherits_state:
                return self._scope_decorator(value, site)
            return self.call(self.classes.view(value, "__call__"), site)
        if isinstance(value, TypeOf):
            if value.instance.cls.is_record:  # Which class's fields it fills is not known.
                self.program.mark(value.instance.cls, "open")
            self._initialise(value.instance, site)
            return value.instance
        if value is IDENTITY:
            return site.arg(0)
        if isinstance(value, Model):
            return self.program.frameworks.call_model(value, site)
        if isinstance(value, Descriptor):
            return self.call(value.inner, site)
        if isinstance(value, Guess):
            return self.call(value.members, site)
        if site.depth < 4:
            if isinstance(value, Partial):
                made = value.site
                merged = site.derive(*made.args[1:], *site.args, keywords=[*made.keywords, *site.keywords])
                merged.decorating = site.decorating
                return self.call(made.args[0], merged)
            if isinstance(value, Container) and value.kind == "layers":
                return self.call(value.elements, site.derive(*site.args, keywords=site.keywords))
        if isinstance(value, Container) and value.kind == "dict":
            return None  # It only shares a variable with the real callee.
        self.flow.leak(value)
        return self.program.externals.call_unknown(site)

    def special(self, value: Value, name: str, site: Site, *args: Held) -> Held:
        """Call a dunder method on the program's behalf."""
        if not isinstance(value, Instance):
            return UNKNOWN
        if name not in self.program.member_names and not value.cls.inherits_state:
            return None
        return self.call(self.classes.view(value, name), site.derive(*args))

    def class_hook(self, cls: Class, name: str, site: Site, *args: Held, after: int = 0) -> Held:
        """Call a method that takes the class first, whether or not it is declared a class method."""
        definer = next((each for each in cls.mro[after:] if name in each.definition.members), None)
        if definer is None:
            return None
        hook = site.derive(cls.object, *args, keywords=[(ir.DOUBLE_STAR, UNKNOWN)])
        return self.call(self.classes.member(definer, name), hook)

    def _invoke(self, function: Function, site: Site) -> Held:
        closure = function.closure
        frame = self._frame_for(closure, site)
        doubt = site.doubt or function.doubt
        self.program.add_edge(site.place, frame.node, site.line, doubt, function.needs)
        self.program.guard_calls.check(closure.node.name, site)
        if (
            closure.is_command
        ):  # Calling a command parses the command line; the arguments go to the framework.
            self.program.escapes.open(frame)
            self.flow.into(site.keyword("obj"), self.classes.loose("obj"))
            return self.program.externals.call_unknown(site)
        shift = function.receiver is not None
        args = [function.receiver, *site.args] if shift else site.args
        if closure.code.takes_self and not shift and args:
            self.flow.each_of(args[0], Instance, lambda each: self.classes.borrow(function, each.cls))
        if frame.outlined:
            for argument in (*args, *(value for _, value in site.keywords)):
                self.flow.leak(argument)
        else:
            frame.callers.append((site, shift, self.flow.stage))
            self._bind(frame, args, site)
            self.use_defaults(frame, len(args), [name for name, _ in site.keywords])
            # A function that only hands an argument back gives each caller its own.
            returned = {each.register for each in closure.code.returns}
            if len(returned) == 1 and closure.code.yields is None and not closure.code.result:
                (position,) = returned
                if shift <= position < min(len(args), self.program.signature(closure.code)[1]):
                    return args[position]
        return frame.result

    def use_defaults(self, frame: Frame, positional: int = 0, named: Collection[str] = ()) -> None:
        """The defaults of the parameters that a call leaves out."""
        for position, param in enumerate(frame.code.params):
            given = param.name in named or (position < positional and param.kind == "positional")
            if param.default is not None and not given and position not in frame.defaults_used:
                frame.defaults_used += (position,)
                self.flow.into(frame.enclosing(1).held[param.default], frame.params[position])

    def _frame_for(self, closure: Closure, site: Site) -> Frame:
        code, caller = closure.code, site.frame
        builds_closures = code in self.program.has_closures and not code.takes_self
        wanted = site.decorating or (builds_closures and (caller.code.kind == "module" or caller.depth > 0))
        if wanted and not self.flow.is_coarse and caller.depth < 3 and self._copied[code] < _COPY_BUDGET:
            self._copied[code] += len(code.ops) + 10
            return self.program.new_frame(closure, caller.depth + 1)
        return self.program.frame_of(closure)

    def _bind(self, frame: Frame, args: list[Held], site: Site) -> None:
        into, cells, containers = self.flow.into, frame.params, self.program.containers
        names, positional = self.program.signature(frame.code)
        for position, value in enumerate(args):
            if position < positional:
                into(value, cells[position])
            elif rest := frame.rest.get(ir.STAR):
                containers.put(rest, position - positional, value)
        for name, value in site.keywords:
            if name == ir.STAR:
                self.flow.each(value, lambda each: self._spread(frame, each, len(args), site))
            elif name == ir.DOUBLE_STAR:
                self.flow.each(value, lambda each: self._spread_keywords(frame, each, len(args)))
            elif name in names:
                into(value, cells[names[name]])
            elif rest := frame.rest.get(ir.DOUBLE_STAR):
                containers.put(rest, name, value)

    def _spread(self, frame: Frame, sequence: Value, taken: int, site: Site) -> None:
        containers, positional = self.program.containers, self.program.signature(frame.code)[1]
        only_star = sum(name == ir.STAR for name, _ in site.keywords) == 1
        for position in range(taken, positional):
            part = containers.iterate(sequence, site, position - taken if only_star else None)
            self.flow.into(part, frame.params[position])
        if rest := frame.rest.get(ir.STAR):
            containers.put(rest, containers.ANY_KEY, containers.iterate(sequence, site))

    def _spread_keywords(self, frame: Frame, mapping: Value, taken: int) -> None:
        containers = self.program.containers
        names, positional = self.program.signature(frame.code)
        for name, position in names.items():
            if position >= min(taken, positional):
                value = containers.at(mapping, name) if isinstance(mapping, Container) else UNKNOWN
                self.flow.into(value, frame.params[position])
        if not isinstance(mapping, Container):
            self.flow.leak(mapping)
        if (rest := frame.rest.get(ir.DOUBLE_STAR)) and rest is not mapping:
            containers.put(
                rest, containers.ANY_KEY, mapping.elements if isinstance(mapping, Container) else UNKNOWN
            )

    def construct(self, reference: ClassObject, site: Site) -> Held:
        cls = reference.cls
        doubt = site.doubt or reference.doubt
        self.program.add_edge(site.place, cls.node, site.line, doubt, reference.needs)
        self.program.guard_calls.check(cls.name, site)
        self.classes.build(cls)
        if cls.is_enum:
            return cls.instance
        if reference.needs or reference.doubt:
            site = replace(site, doubt=doubt, targets={})
        made: Held = None
        if definer := cls.definer("__new__"):
            with_class = site.derive(reference, *site.args, keywords=site.keywords)
            made = self.call(self.classes.member(definer, "__new__"), with_class)
        self._initialise(cls.instance, site)
        return self.flow.union(cls.instance, made, cls.descendants if cls.is_metaclass else None)

    def _initialise(self, instance: Instance, site: Site) -> None:
        cls = instance.cls
        definer = cls.definer("__init__")
        if definer or not instance.exact:
            self.call(self.classes.view(instance, "__init__"), site)
        made_by = next((each for each in cls.mro if each is definer or each.definition.decorators), None)
        if cls.is_record and (cls.is_model or definer is None or made_by is not definer):
            self._fill_record(instance, site)
        elif definer is None and cls.inherits_state:
            self.program.externals.call_unknown(site)

    def _fill_record(self, instance: Instance, site: Site) -> None:
        cls, containers = instance.cls, self.program.containers
        cls.constructions.append((site, self.flow.stage))
        cells = {name: self.classes.field(owner, name) for name, owner in cls.record_fields.items()}
        for cell, value in zip(cells.values(), site.args, strict=False):
            self.flow.into(value, cell)

        def spread(mapping: Value) -> None:
            for name, cell in cells.items():
                self.flow.into(
                    containers.at(mapping, name) if isinstance(mapping, Container) else UNKNOWN, cell
                )

        for name, value in site.keywords:
            if name == ir.DOUBLE_STAR:
                self.flow.each(value, spread)
            elif name == ir.STAR:
                for cell in list(cells.values())[len(site.args) :]:
                    self.flow.into(containers.iterate(value, site), cell)
            elif name in cells:
                self.flow.into(value, cells[name])
            else:
                self.flow.leak(value)
        if cls.is_model:  # Validation turns dicts into the declared models.
            self.program.escapes.build_fields(cls)
        for hook in ("__post_init__", "__attrs_post_init__"):
            if cls.definer(hook):
                self.call(self.classes.view(instance, hook), site.derive(keywords=[(ir.STAR, UNKNOWN)]))

    def enter(self, manager: Value, site: Site, text: str, is_async: bool) -> Held:
        """`with manager:`, which is a scope guard if the manager is the project's own."""
        if isinstance(manager, Container) and manager.manager:
            self._scope_guard(site, text, (manager.manager.node,))
            return manager.elements
        if not isinstance(manager, Instance):
            if manager is UNKNOWN:
                for name in ("__aenter__", "__aexit__") if is_async else ("__enter__", "__exit__"):
                    self.program.escapes.match_by_name(name, site)
            return manager if isinstance(manager, Container) else UNKNOWN
        enter, leave = ("__aenter__", "__aexit__") if is_async else ("__enter__", "__exit__")
        found: list[Value] = []

        def own_manager(method: Value) -> None:
            if isinstance(method, Function) and not found:
                found.append(method)
                self._scope_guard(site, text, (manager.cls.node,))

        for name in (enter, leave):
            self.flow.each(self.classes.view(manager, name), own_manager)
        self.special(manager, leave, site, UNKNOWN, UNKNOWN, UNKNOWN)
        if manager.exact and not manager.cls.definer(enter):  # `closing(x)`, or an inherited `__enter__`
            return self.flow.union(manager, self.special(manager, "close", site), UNKNOWN)
        return self.special(manager, enter, site)

    def _scope_guard(self, site: Site, text: str, needs: tuple[Place, ...]) -> None:
        guard = Guard("scope", site.place, site.line, site.line, text, needs, self.flow.stage)
        self.program.facts.guards.append(guard)

    def _scope_decorator(self, manager: Value, site: Site) -> Held:
        """A context manager that decorates a function is entered whenever that function runs."""

        def wrap(function: Value) -> None:
            if isinstance(function, Function):
                self.program.on_first_call(function.closure, enter_in)

        def enter_in(frame: Frame) -> None:
            self.enter(manager, Site(frame, 0, site.line), "a decorating context manager", is_async=False)

        self.flow.each(site.arg(0), wrap)
        return site.arg(0)

    def decorate(self, decorator: Held, target: Held, site: Site) -> Held:
        def apply(value: Value) -> Held:
            if isinstance(value, Container) and value.manager:
                site.targets[value] = self.flow.stage
                return self._scope_decorator(value, site)
            return self._call(value, site)

        result = self.flow.map(decorator, apply)
        if type(result) is Cell or result is None:
            self.program.decorations.append((site, result := self.program.as_cell(result)))
        # A class keeps its name whatever a decorator makes of it.
        return self.flow.union(result, target) if isinstance(target, ClassObject) else result
