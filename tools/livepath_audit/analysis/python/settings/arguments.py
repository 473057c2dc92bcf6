"""What calls put in parameters, also through `**kwargs`."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import OBJECT, PRESENT, UNKNOWN, Const, Setting, Slot, Stage, Store, Term
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import Value, values_of
from livepath_audit.analysis.python.flow.values import NAMESPACE, Container, External, Frame, Site
from livepath_audit.analysis.python.ir import Code
from livepath_audit.analysis.python.settings.algebra import either

if TYPE_CHECKING:
    from livepath_audit.analysis.python.settings.terms import Context, Terms


def is_followed(table: Value) -> bool:
    """Whether it is a dict of which every change is known."""
    return isinstance(table, Container) and table.entries is not None and not (table.escaped or table.foreign)


class Arguments:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.program = terms, terms.program
        self._frames: dict[Code, list[Frame]] = defaultdict(list)
        for frame in self.program.frames:
            if frame.stage is not Stage.UNREACHED:
                self._frames[frame.code].append(frame)

    def parameter(self, frame: Frame, position: int) -> Term:
        code, param = frame.code, frame.code.params[position]
        if param.kind in (ir.STAR, ir.DOUBLE_STAR) or (position == 0 and code.takes_self):
            return PRESENT

        def fill(slot: Slot) -> None:
            default = self.default(frame, position)
            # `lambda x=x:` captures a value, and an empty method only declares an interface.
            captures = frame.outer is not None and frame.outer.code.kind != "module" and code.owner is None
            is_choice = default is not None and (isinstance(default, Const) or not captures)
            if is_choice and not (code.is_stub and code.owner) and code.kind == "function":
                slot.default, slot.function = default, self.program.nodes[code]
            for each in self._frames[code]:
                at = position if param.kind == "positional" else None
                self._fill(slot, each, param.name, at, self.default(each, position))

        return self.terms.slot(
            (code, position),
            f"{code.name}.{param.name}",
            "parameter",
            frame,
            code.positions.params[position],
            fill,
        )

    def default(self, frame: Frame, position: int) -> Term | None:
        register = frame.code.params[position].default
        return None if register is None else self.terms.of(frame.enclosing(1), register)

    def _fill(self, slot: Slot, frame: Frame, name: str, position: int | None, default: Term | None) -> None:
        stores, closure = self.terms.stores, frame.closure
        assert closure is not None
        option = self.terms.options.of_command(frame, name) if closure.options or closure.is_command else None
        if option is not None:
            stores.append(Store(slot, option, frame.node))
        elif default is not None and self.terms.options.are_all_known(frame):
            stores.append(Store(slot, default, frame.node, is_default=True))
        elif frame.opened is not None:
            stores.append(Store(slot, UNKNOWN, frame.node, frame.opened))
        if frame.api and option is None:
            label = f"{frame.code.name.removesuffix('.__init__')}({name})"
            stores.append(Store(slot, UNKNOWN if default is None else Setting(label, default), frame.node))
        for site, shift, stage in frame.callers:
            if stage is not Stage.UNREACHED:
                value = self.passed(site, name, None if position is None else position - shift, default)
                place = self.terms.place(site.frame, site.arm)
                stores.append(
                    Store(slot, value or default or UNKNOWN, place, stage, is_default=value is None)
                )

    def passed(
        self,
        site: Site,
        name: str,
        position: int | None,
        default: Term | None,
        context: Context = None,
        unknown: Term = UNKNOWN,
    ) -> Term | None:
        """What a call passes for a parameter. None if it leaves the default in force.

        `unknown` stands for what a mapping of unknown origin holds.
        """
        call, frame = site.call, site.frame
        if position is not None and position < 0:
            return OBJECT
        if position is not None and position < len(site.args):
            return self.terms.of(frame, call.arguments[position], context) if call else UNKNOWN
        options: list[Term] = []
        for at, (key, _) in enumerate(site.keywords):
            if key == name:
                return self.terms.of(frame, call.keywords[at][1], context) if call else UNKNOWN
            if key == ir.STAR and position is not None:
                options.append(UNKNOWN)
            elif key == ir.DOUBLE_STAR:
                found = self.keyed(frame, call.keywords[at][1], name, default, unknown) if call else UNKNOWN
                options += [found] if found else []
        return either(options) if options else None

    def keyed(
        self, frame: Frame, register: int, key: str, default: Term | None, unknown: Term
    ) -> Term | None:
        """What a mapping holds under a key, or `default` where it may lack it. None if it surely lacks it."""
        op, held = frame.code.ops[register], frame.held[register]
        if frame.outlined:
            return UNKNOWN
        if type(op) is ir.Take or type(op) is ir.Typed:
            return self.keyed(frame, op.value, key, default, unknown)
        if type(op) is ir.Merge and len(op.sources) == 1 and op.sources[0].register < register:
            return self.keyed(frame, op.sources[0].register, key, default, unknown)
        if type(op) is ir.Outer:
            return self.keyed(frame.enclosing(op.depth), op.register, key, default, unknown)
        if self._is_parsed_arguments(frame, op):
            return self.terms.options.parsed(key, missing=None)
        if isinstance(held, Container) and not held.mutated and not held.escaped:
            if type(op) is ir.Parameter:
                return self._forwarded(frame, key, default)
            if type(op) is ir.Build and op.keys is not None:
                keys = frame.code.literals(op.keys)
                if len(keys) == len(op.keys):
                    found = dict(zip(keys, op.elements, strict=True)).get(key)
                    return None if found is None else self.terms.of(frame, found)
            if (
                type(op) is ir.Call
                and not op.arguments
                and self.program.callee_name(frame.sites[register]) == "dict"
            ):
                return self.passed(frame.sites[register], key, None, default, None, unknown)
        tables = values_of(held)
        if tables and all(map(is_followed, tables)):
            return self.terms.across(frame, tables, lambda table: self._entry(table, key, default, frame))
        # The program's own dict may hold the key whatever the user does.
        own = any(isinstance(value, Container) and not value.foreign for value in values_of(held))
        return UNKNOWN if own and key in self.program.literal_keys else unknown

    def _entry(self, table: Value, key: str, default: Term | None, reader: Frame) -> Term:
        assert isinstance(table, Container) and table.entries is not None
        writes = table.entries.get(key, [])

        def fill(slot: Slot) -> None:
            for write in writes:
                self.terms.store(slot, *write)

        held = self.terms.slot((table, key), key, "variable", reader, reader.code.line, fill)
        options: list[Term] = [held] if writes else []
        return either(options if key in table.initial or default is None else [*options, default])

    def _is_parsed_arguments(self, frame: Frame, op: ir.Op) -> bool:
        """`vars(args)` or `args.__dict__`."""
        subject = op.receiver if type(op) is ir.Attribute and op.name == "__dict__" else None
        if type(op) is ir.Call and op.arguments and isinstance(callee := frame.held[op.callee], External):
            subject = op.arguments[0] if callee.name == "builtins.vars" else None
        return subject is not None and NAMESPACE in values_of(frame.held[subject])

    def _forwarded(self, frame: Frame, key: str, default: Term | None) -> Term | None:
        if key in self.program.signature(frame.code)[0]:
            return None

        def fill(slot: Slot) -> None:
            self._fill(slot, frame, key, None, default)

        name = f"{frame.code.name}.{key}"
        return self.terms.slot((frame, key, default), name, "variable", frame, frame.code.line, fill)
