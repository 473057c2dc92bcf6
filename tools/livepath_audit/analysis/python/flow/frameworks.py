"""Command-line parsers, web routes and validators: libraries that call back into the tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow import libraries
from livepath_audit.analysis.python.flow.cells import UNKNOWN, Cell, Held, Value
from livepath_audit.analysis.python.flow.values import (
    CONTEXT,
    NAMESPACE,
    Container,
    Descriptor,
    Frame,
    Function,
    Instance,
    Model,
    Site,
)

if TYPE_CHECKING:
    from livepath_audit.analysis.python.flow.externals import Handler
    from livepath_audit.analysis.python.flow.program import Program

_CLICK = ("click", "rich_click", "cloup", "asyncclick")


class Frameworks:
    def __init__(self, program: Program) -> None:
        self.program, self.flow = program, program.flow
        # The calls that declare argparse and optparse options, and those that set defaults, by method name.
        self.parser_calls: list[tuple[str, Site, Stage]] = []
        # The calls that declare click's options, whichever command they are given to.
        self.click_options: list[tuple[Site, Stage]] = []
        # Whether the parsed arguments are read in bulk, so that their defaults could go anywhere.
        self.defaults_escape = False
        # Keywords that `ctx.invoke` passes to commands, in place of their options' defaults.
        self.invoked_keywords: set[str] = set()

    def handler(self, dotted: str) -> Handler | None:
        top, name = dotted.partition(".")[0], dotted.rpartition(".")[2]
        if top in _CLICK:
            if name in ("command", "group"):
                return self._command
            if name in ("option", "argument") or name.endswith("_option"):
                return lambda site: self._option(site, declares=name in ("option", "argument"))
            if name == "get_current_context":
                return lambda site: CONTEXT
            if name == "make_pass_decorator":
                return lambda site: self._option(site, declares=False)
        if top.startswith("pydantic") and name in libraries.VALIDATORS:
            validator = Model("caller", "validator")
            return lambda site: self.call_model(validator, site) if site.decorating else validator
        if dotted in ("pydantic.Field", "pydantic.PrivateAttr", "attr.ib", "attr.field", "attrs.field"):
            return self.program.externals.field
        if dotted == "typer.run":
            return lambda site: self.call_model(Model("caller"), site)
        return None

    def inject(self, frame: Frame) -> None:
        """Give a command click's context or its object, and a route the results of its dependencies."""
        code = frame.code
        if frame.params and not code.takes_self:
            if "pass_context" in code.decorators:
                frame.params[0].declared = lambda: (CONTEXT,)
            elif "pass_obj" in code.decorators and "obj" in self.program.assigned:
                frame.params[0].declared = tuple
                self.flow.into(self.program.classes.loose("obj"), frame.params[0])
        for param, cell in zip(code.params, frame.params, strict=True):
            site = frame.enclosing(1).sites.get(-1 if param.default is None else param.default)
            if site and self.program.callee_name(site) == "Depends":
                made = self.program.calls.call(site.arg(0), site.derive(keywords=[(ir.DOUBLE_STAR, UNKNOWN)]))
                self.flow.into(self.flow.map(made, _yielded), cell)

    def _option(self, site: Site, declares: bool) -> Held:
        self.program.externals.leave(site, trusted=True)
        if declares:
            self.click_options.append((site, self.flow.stage))
        return Model("option", site if declares else None)

    def _command(self, site: Site) -> Held:
        """A command runs only if something calls it or adds it to a group."""
        model = Model("command", site)
        return self.call_model(model, site) if site.decorating else model

    def call_model(self, model: Model, site: Site) -> Held:
        target = site.arg(0)
        if model.kind == "returns":
            if isinstance(model.subject, Instance) and model.subject.cls.is_record:
                self.program.reflection.replace_fields(model.subject, site)
            self.program.externals.leave(site.derive(*site.args), trusted=True)
            return model.subject  # type: ignore[no-any-return]
        if model.kind == "accessor":
            return Descriptor(model.subject, target)
        if model.kind == "register":
            return self._register(model, site)
        self.flow.each(target, lambda value: self._applied(model, value, site))
        return target

    def _applied(self, model: Model, target: Value, site: Site) -> None:
        if isinstance(target, Descriptor):
            self.flow.each(target.inner, lambda inner: self._applied(model, inner, site))
        elif not isinstance(target, Function):
            self.program.escapes.hand_over(target, site, trusted=True)
        elif model.kind == "option":
            if model.subject is not None:
                target.closure.options.append(model.subject)
        elif model.kind == "command":
            target.closure.is_command = True
            if model.subject is not site:
                self.program.on_first_call(
                    target.closure, lambda frame: self._configure(model.subject, frame)
                )
        else:
            self._called_back(target, site, is_validator=model.subject == "validator")

    def _configure(self, declaration: Site, frame: Frame) -> None:
        """A command's class and subcommands come into play when the command does."""
        inside = Site(frame, 0, declaration.line, declaration.args, declaration.keywords)
        self.program.externals.leave(inside, trusted=True)

    def _called_back(self, function: Function, site: Site, is_validator: bool) -> None:
        """A route, hook or validator. The framework parses its parameters' models from the request."""
        closure, escapes = function.closure, self.program.escapes
        owner = closure.code.owner
        place = self.program.classes.all[owner].node if is_validator and owner else site.place
        escapes.enter(function, place, site.line, site.doubt)
        module = closure.outer.module
        assert module.unit is not None
        closure.is_command = closure.is_command or (0, "typer") in module.unit.imports
        for param, line in zip(closure.code.params, closure.code.positions.params, strict=True):
            for cls in self.program.types.classes_in(param.annotation, module):
                if cls.is_model or (cls.is_record and not is_validator):
                    escapes.build_from_outside(cls, closure.node, line, "")

    def _register(self, model: Model, site: Site) -> Held:
        """`@group.command()`, `group.add_command(f)`, `@generic.register`: the owner calls the function."""
        owner: Function = model.subject
        is_click = owner.closure.is_command or "singledispatch" not in "".join(owner.closure.code.decorators)

        def add(value: Value) -> Held:
            if not isinstance(value, Function):
                if is_click:
                    self.program.escapes.hand_over(value, site, trusted=True)
                return None
            is_subcommand = is_click and (site.decorating or value.closure.is_command)
            value.closure.is_command = value.closure.is_command or is_subcommand
            self.program.escapes.enter(value, owner.closure.node, site.line, "")
            if not is_click:
                self.program.on_first_call(owner.closure, self._dispatches)
            return value

        for _, value in site.keywords:
            self.flow.each(value, add)
        added = self.flow.union(*(self.flow.map(each, add) for each in site.args))
        return added if site.decorating else self.flow.union(added, model)

    def _dispatches(self, frame: Frame) -> None:
        """The implementations of a generic function get its arguments, and give its result."""
        for cell in frame.params:
            self.flow.leak(cell)
        if isinstance(frame.result, Cell):
            self.flow.into(UNKNOWN, frame.result)

    def call_method(self, name: str, site: Site) -> Held:
        """The effect of a method of an unknown object, where its name gives it away. None otherwise."""
        if name in ("add_argument", "add_option", "add_subparsers", "set_defaults"):
            self.parser_calls.append((name, site, self.flow.stage))
            if name == "set_defaults":
                for key, value in site.keywords:
                    if key == ir.DOUBLE_STAR or self.defaults_escape:
                        self.flow.leak(value)
                    else:
                        self.flow.into(value, self.program.classes.loose(key))
                return UNKNOWN
        elif name in (
            "parse_args",
            "parse_known_args",
            "parse_intermixed_args",
            "parse_known_intermixed_args",
        ):
            return self._parsed(name, site)
        elif name in ("enter_context", "enter_async_context") and site.args:
            enter, is_async = self.program.calls.enter, "async" in name
            return (
                self.flow.map(site.args[0], lambda each: enter(each, site, f"{name}(...)", is_async))
                or UNKNOWN
            )
        elif name in ("ensure_object", "find_object") and site.args:
            shared = self.program.classes.loose("obj")
            if name == "ensure_object":
                self.flow.into(self.program.calls.call(site.args[0], site.derive()), shared)
            return shared
        elif name in ("invoke", "forward"):
            self.invoked_keywords.update(key for key, _ in site.keywords)
        if name in libraries.TEMPLATE_RENDERERS:
            self.program.templates.render(site)
        return None

    def _parsed(self, name: str, site: Site) -> Held:
        target = site.keyword("namespace") or site.keyword("values") or site.arg(1)
        if target is not None:
            self.flow.each(target, self.program.reflection.open_fields)
            self.program.reflection.fields_of(NAMESPACE)
        if name in self.program.member_names:  # It may be the project's own method.
            self.program.externals.leave(site, trusted=False)
        pair = self.program.containers.tuple_of(NAMESPACE, UNKNOWN)
        result = pair if "known" in name else NAMESPACE
        return self.flow.union(result, target)


def _yielded(value: Value) -> Held:
    return value.elements if isinstance(value, Container) and value.kind == "generator" else value
