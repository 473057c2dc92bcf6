"""Where settings come from: argparse, optparse, click, typer and the environment."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from livepath_audit.analysis.facts import UNKNOWN, Apply, Const, Setting, Slot, Stage, Store, Term
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.flow.cells import Held, values_of
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.values import (
    NAMESPACE,
    ClassObject,
    External,
    Frame,
    Function,
    Site,
)
from livepath_audit.analysis.python.settings.algebra import apply, either, literal

if TYPE_CHECKING:
    from livepath_audit.analysis.python.settings.terms import Context, Terms

# The machine sets these, not the program's user, so they are input.
_AMBIENT = re.compile(
    r"HOME\w*|PATH\w*|PWD|OLDPWD|USER\w*|LOGNAME|SHELL|SHLVL|TERM\w*|COLORTERM|COLUMNS|LINES|LANG\w*|LC_\w+|TZ|TMP\w*"
    r"|TEMP|EDITOR|VISUAL|PAGER|DISPLAY|HOSTNAME|XDG_\w+|\w*APPDATA|SYSTEMROOT|COMSPEC|WINDIR|VIRTUAL_ENV|CONDA_\w+"
    r"|PYTHON\w+|SSH_\w+|CI|GITHUB_\w+|\w+_PROXY|_",
    re.IGNORECASE,
)
_ACTION_DEFAULTS = {"store_true": False, "store_false": True}
# Keywords under which click computes the value in ways that are not followed.
_COMPUTED = frozenset({"callback", "prompt", "cls", "flag_value", ir.DOUBLE_STAR, ir.STAR})


class _Declaration:
    """The arguments of one call that declares an option."""

    def __init__(self, terms: Terms, site: Site) -> None:
        assert site.call is not None
        self.terms, self.frame, self.keywords = terms, site.frame, dict(site.call.keywords)
        spellings = [patterns(site.frame, register) for register in site.call.arguments]
        self.names = [each[0] for each in spellings if len(each) == 1 and "*" not in each[0]]
        self.flags = [name.partition("/")[0].strip() for name in self.names if name.startswith("-")]
        self.flag = next((flag for flag in self.flags if flag.startswith("--")), "".join(self.flags[:1]))

    def term(self, keyword: str) -> Term | None:
        return self.terms.of(self.frame, self.keywords[keyword]) if keyword in self.keywords else None

    def text(self, keyword: str) -> str | None:
        found = patterns(self.frame, self.keywords[keyword]) if keyword in self.keywords else []
        return found[0] if len(found) == 1 and "*" not in found[0] else None

    def may_be_true(self, keyword: str) -> bool:
        return self.term(keyword) not in (None, Const(False), Const(None))

    def default(self) -> Term | None:
        """A parser converts a default that is text, so then only the type knows the value."""
        term = self.term("default")
        known = literal(term) if term else None
        converted = isinstance(known, Const) and isinstance(known.value, str) and not self._keeps_text()
        if converted and known and isinstance(kind := self.frame.held[self.keywords["type"]], External):
            return apply(kind.name.removeprefix("builtins."), known)
        listed = self.frame.code.ops[self.keywords["default"]] if term else None
        if type(listed) is ir.Build and listed.kind == "list" and not listed.elements:
            return Const(())
        return UNKNOWN if converted else term

    def _keeps_text(self) -> bool:
        if "type" not in self.keywords:
            return True
        register = self.keywords["type"]
        held, site = self.frame.held[register], self.frame.sites.get(register)
        if site is not None:
            return self.terms.program.callee_name(site) == "Choice" and not any(
                type(self.frame.code.ops[each]) in (ir.Global, ir.Take)
                and isinstance(self.frame.held[each], ClassObject)
                for each in (site.call.arguments if site.call else ())
            )
        return (isinstance(held, External) and held.name == "builtins.str") or self.text("type") is not None


class Options:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.program = terms, terms.program
        self._of_commands: dict[Frame, dict[str, Term]] = {}

    @cached_property
    def _declared(self) -> dict[str, list[Site]]:
        """The parser calls that give each destination a value. "*" holds those that could give any."""
        found: dict[str, list[Site]] = defaultdict(list)
        for method, site, stage in self.program.frameworks.parser_calls:
            if stage is not Stage.PRODUCTION:
                continue
            option = _Declaration(self.terms, site)
            if method == "set_defaults":
                names = ["*" if key == ir.DOUBLE_STAR else key for key in option.keywords]
            elif "dest" in option.keywords:
                names = [option.text("dest") or "*"]
            else:
                names = [(option.flag or "".join(option.names[:1])).lstrip("-").replace("-", "_")]
            for name in names:
                found[name].append(site)
        return found

    def parsed(self, name: str, missing: Term | None) -> Term | None:
        """An attribute of what argparse or optparse returns."""
        calls = self._declared.get(name)
        if "*" in self._declared or self.program.reflection.opened.get(NAMESPACE) is Stage.PRODUCTION:
            return UNKNOWN
        if not calls:
            return UNKNOWN if "" in self._declared else missing

        def fill(slot: Slot) -> None:
            for site in calls:
                value = self._parser_value(site, name)
                self.terms.stores.append(Store(slot, value, self.terms.place(site.frame, site.arm)))
            for write in self.program.attributes.writes.get((None, name), ()):
                self.terms.store(slot, *write)

        return self.terms.slot((NAMESPACE, name), name, "variable", calls[0].frame, calls[0].line, fill)

    def _parser_value(self, site: Site, name: str) -> Term:
        option, method = _Declaration(self.terms, site), self.program.callee_name(site)
        if method == "set_defaults":
            return option.term(name) or UNKNOWN
        is_input = not option.flag or option.may_be_true("required") or self._in_required_group(site)
        if (
            is_input
            or {ir.STAR, ir.DOUBLE_STAR} & option.keywords.keys()
            or option.flag in self._passed_flags
        ):
            return UNKNOWN
        action = option.text("action") or ""
        implied = Const(_ACTION_DEFAULTS.get(action) if method == "add_argument" else None)
        computed = "action" in option.keywords and not action and not self._is_standard_action(option)
        return (
            UNKNOWN
            if computed and "default" not in option.keywords
            else Setting(option.flag, option.default() or implied)
        )

    def _is_standard_action(self, option: _Declaration) -> bool:
        return isinstance(option.frame.held[option.keywords["action"]], External)

    def _in_required_group(self, site: Site) -> bool:
        group = site.frame.sites.get(site.call.callee) if site.call else None
        return group is not None and _Declaration(self.terms, group).may_be_true("required")

    @cached_property
    def _passed_flags(self) -> set[str]:
        """Flags in a literal list that production hands to a parser itself."""
        found: set[str] = set()
        for frame in self.program.frames:
            if frame.stage is Stage.PRODUCTION and any(text.startswith("-") for text in _texts(frame)):
                ops = frame.code.ops
                for site in frame.sites.values():
                    parses = self.program.callee_name(site).startswith(("parse_", "main"))
                    if (
                        parses
                        and site.call
                        and site.args
                        and type(listed := ops[site.call.arguments[0]]) is ir.Build
                    ):
                        found.update(
                            str(each).partition("=")[0] for each in frame.code.literals(listed.elements)
                        )
        return found

    def of_command(self, frame: Frame, name: str) -> Term | None:
        """What click or typer passes to a command's parameter."""
        closure = frame.closure
        assert closure is not None
        if frame not in self._of_commands:
            found = self._of_commands[frame] = {}
            for site in closure.options:
                if site.call:
                    destination, value = self._click_option(site)
                    found[destination] = (
                        either([found[destination], value]) if destination in found else value
                    )
        if name in self.program.frameworks.invoked_keywords:
            return UNKNOWN
        return self._of_commands[frame].get(name) or (
            None if closure.options else self._typer_option(frame, name)
        )

    @cached_property
    def flags_by_destination(self) -> dict[str, list[Term]]:
        """What production's click options give, for a mapping that may have been made of them."""
        found: dict[str, list[Term]] = defaultdict(list)
        for site, stage in self.program.frameworks.click_options:
            if stage is Stage.PRODUCTION and site.call:
                destination, value = self._click_option(site)
                found[destination] += [value] if isinstance(value, Setting) else []
        return found

    def are_all_known(self, frame: Frame) -> bool:
        """Whether a command gets no keyword but those of the options that were seen."""
        closure = frame.closure
        known = self._of_commands.get(frame)
        return bool(
            closure and closure.is_command and not closure.has_unknown_decorator and known and "" not in known
        )

    def _click_option(self, site: Site) -> tuple[str, Term]:
        option = _Declaration(self.terms, site)
        explicit = [name for name in option.names if name.isidentifier()]
        destination = (
            explicit[0] if explicit else (option.flag or "".join(option.names[:1])).lstrip("-").lower()
        )
        destination = destination.replace("-", "_")
        if not option.flag or option.may_be_true("required") or _COMPUTED & option.keywords.keys():
            return destination, UNKNOWN
        if {"default_map", destination} <= self.program.literal_keys:
            return destination, UNKNOWN
        pair = next((name for name in option.names if "/" in name), "")
        implied: object = False if pair or option.may_be_true("is_flag") else None
        implied = () if option.may_be_true("multiple") else 0 if option.may_be_true("count") else implied
        default = option.default() or Const(implied)
        if "default" in option.keywords and _is_callable(site.keyword("default")):
            default = UNKNOWN
        if variable := option.text("envvar"):
            default = Setting(variable, default)
        turned_off = pair and self._is_true(default)
        return destination, Setting(pair.partition("/")[2].strip() if turned_off else option.flag, default)

    def _is_true(self, default: Term) -> bool:
        return (default.default if isinstance(default, Slot) else default) == Const(True)

    def _typer_option(self, frame: Frame, name: str) -> Term | None:
        assert frame.module.unit is not None
        position = self.program.signature(frame.code)[0].get(name)
        register = None if position is None else frame.code.params[position].default
        if register is None or (0, "typer") not in frame.module.unit.imports:
            return None
        outer, flag = frame.enclosing(1), "--" + name.replace("_", "-")
        site = outer.sites.get(register)
        if site is None or site.call is None:
            return Setting(flag, self.terms.of(outer, register))
        option = _Declaration(self.terms, site)
        given = site.call.arguments[0] if site.args else option.keywords.get("default")
        if self.program.callee_name(site) != "Option" or given is None or _COMPUTED & option.keywords.keys():
            return UNKNOWN
        return Setting(option.flag or flag, self.terms.of(outer, given))

    def environment(self, site: Site, context: Context) -> Term:
        """`os.environ.get(name, default)`."""
        name = self.terms.arguments.passed(site, "key", 0, None, context)
        default = self.terms.arguments.passed(site, "default", 1, None, context)
        return self._variable(name, default or Const(None))

    def is_set(self, frame: Frame, name: int, mapping: int) -> Term | None:
        """`name in os.environ`, or `"--flag" in sys.argv`."""
        held = frame.held[mapping]
        if isinstance(held, External) and held.name == "os.environ":
            return apply("bool", self._variable(self.terms.of(frame, name), Const(False)))
        flag = frame.code.ops[name]
        if isinstance(held, External) and held.name == "sys.argv" and type(flag) is ir.Const:
            return Setting(str(flag.value), Const(False)) if str(flag.value).startswith("-") else None
        return None

    def _variable(self, name: Term | None, default: Term) -> Term:
        known = literal(name) if isinstance(name, Const | Slot | Apply) else None
        if not isinstance(known, Const) or not isinstance(known.value, str):
            return UNKNOWN
        if _AMBIENT.fullmatch(known.value) or known.value in self.program.literal_keys:
            return UNKNOWN  # The program may set it itself, for its children or for later.
        return Setting(known.value, default)


def _texts(frame: Frame) -> list[str]:
    return [op.value for op in frame.code.find(ir.Const) if isinstance(op.value, str)]


def _is_callable(held: Held) -> bool:
    return any(isinstance(value, Function | External | ClassObject) for value in values_of(held))
