"""Where settings come from: command-line options and the environment."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from livepath_audit.analysis.facts import Stage
from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import Home
from livepath_audit.analysis.python.engine.partition import gather, query, rule, values_of
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.state import PROGRAM, Frame, Site, home_of, marked
from livepath_audit.analysis.python.flow.values import ClassObject, External
from livepath_audit.analysis.python.places import Token, body_of
from livepath_audit.analysis.python.settings.algebra import (
    FALSE,
    NO_VALUE,
    NONE,
    UNKNOWN,
    Apply,
    Const,
    Setting,
    Slot,
    Term,
    apply,
    const,
    either,
    literal,
)
from livepath_audit.analysis.python.settings.state import (
    SettingsFlow,
    SlotDetails,
    closure_of,
    is_spelt,
    publish,
    publish_words,
    published,
    store_writes,
)

# The machine sets these, not the program's user, so they are input.
_AMBIENT = re.compile(
    r"HOME\w*|PATH\w*|PWD|OLDPWD|USER\w*|LOGNAME|SHELL|SHLVL|TERM\w*|COLORTERM|COLUMNS|LINES|LANG\w*|LC_\w+|TZ|TMP\w*"
    r"|TEMP|EDITOR|VISUAL|PAGER|DISPLAY|HOSTNAME|XDG_\w+|\w*APPDATA|SYSTEMROOT|COMSPEC|WINDIR|VIRTUAL_ENV|CONDA_\w+"
    r"|PYTHON\w+|SSH_\w+|CI|GITHUB_\w+|\w+_PROXY|_",
    re.IGNORECASE,
)
_OF_RUNNER = re.compile(r"PYTEST_(CURRENT_TEST|VERSION|XDIST_\w+)")
# With more, the solver would only know that the value is present.
_MOST_CHOICES = 5
_ACTION_DEFAULTS = {"store_true": False, "store_false": True}


class Declaration:
    """The arguments of one call that declares an option."""

    def __init__(self, flow: SettingsFlow, site: Site) -> None:
        assert site.call is not None
        self.flow, self.frame, self.keywords = flow, site.frame, dict(site.call.keywords)
        spellings = [patterns(site.frame, register) for register in site.call.arguments]
        self.names = [each[0] for each in spellings if len(each) == 1 and "*" not in each[0]]
        self.flags = [name.partition("/")[0].strip() for name in self.names if name.startswith("-")]
        self.flag = next((flag for flag in self.flags if flag.startswith("--")), "".join(self.flags[:1]))

    @property
    def destination(self) -> str:
        return (self.flag or "".join(self.names[:1])).lstrip("-").replace("-", "_")

    @property
    def parameter(self) -> str:
        """For an option of a command, the parameter that it fills."""
        return next((name for name in self.names if name.isidentifier()), self.destination.lower())

    def term(self, keyword: str) -> Term | None:
        return self.flow.term(self.frame, self.keywords[keyword]) if keyword in self.keywords else None

    def text(self, keyword: str) -> str | None:
        found = patterns(self.frame, self.keywords[keyword]) if keyword in self.keywords else []
        return found[0] if len(found) == 1 and "*" not in found[0] else None

    def may_be_true(self, keyword: str) -> bool:
        return self.term(keyword) not in (None, FALSE, NONE)

    def default(self) -> Term | None:
        """A parser converts a default that is text, so then only the type knows the value."""
        term = self.term("default")
        known = literal(term) if term else None
        converted = isinstance(known, Const) and isinstance(known.value, str) and not self.keeps_text()
        if converted and known and isinstance(kind := self.frame.held[self.keywords["type"]], External):
            return apply(kind.name.removeprefix("builtins."), known)
        listed = self.frame.code.ops[self.keywords["default"]] if term else None
        if type(listed) is ir.Build and listed.kind == "list" and not listed.elements:
            return const(())
        return UNKNOWN if converted else term

    def choices(self, register: int | None) -> list[Const]:
        """The strings of a literal sequence, or nothing if it may hold anything else."""
        code = self.frame.code
        listed = None if register is None else code.ops[register]
        if type(listed) is not ir.Build or listed.kind == "dict" or len(listed.elements) > _MOST_CHOICES:
            return []
        texts = [const(each) for each in code.literals(listed.elements) if isinstance(each, str)]
        return texts if len(texts) == len(listed.elements) else []

    def keeps_text(self) -> bool:
        if "type" not in self.keywords:
            return True
        register = self.keywords["type"]
        held, site = self.frame.held[register], self.frame.sites.get(register)
        if site is not None:
            of_enum = any(isinstance(value, ClassObject) for each in site.args for value in values_of(each))
            return site.callee_name == "Choice" and not of_enum
        return held == External("builtins.str") or self.text("type") is not None


def publish_options(flow: SettingsFlow) -> None:
    """Publish the options that this module declares by their destinations. "*" is one that could be any."""
    for method, site, stage in flow.parser_calls:
        if stage is Stage.PRODUCTION:
            option, token = Declaration(flow, site), site.token("parser call")
            if method == "set_defaults":
                names = ["*" if key == ir.DOUBLE_STAR else key for key in option.keywords]
            else:
                names = [(option.text("dest") or "*") if "dest" in option.keywords else option.destination]
            for name in names:
                publish(flow, home_of(name), ("parser", name), token)
    for token, stage in flow.command_options:
        if stage is Stage.PRODUCTION and flow.sites[token].call:
            name = Declaration(flow, flow.sites[token]).parameter
            publish(flow, home_of(name), ("command option", name), token)
    shipped = [frame for frame in flow.frames.values() if frame.stage is Stage.PRODUCTION]
    publish_words(flow, "invoked keyword", flow.invoked_keywords)
    publish_words(flow, "passed flag", (flag for frame in shipped for flag in _passed_flags(frame)))
    publish_keys(flow, shipped)
    if shipped and any(name.startswith("pytest_") for name in flow.unit.bindings):
        publish_words(flow, "hooks into", ["pytest"])
    publish_words(flow, "word", (word for frame in shipped for word in _words(frame)))


def publish_keys(flow: SettingsFlow, frames: Iterable[Frame]) -> None:
    publish_words(flow, "key", (key for frame in frames for key in _literal_keys(frame)))


def _passed_flags(frame: Frame) -> Iterator[str]:
    """Flags in a literal list that the program hands to a parser itself."""
    for site in frame.sites.values():
        listed = frame.code.ops[site.call.arguments[0]] if site.call and site.args else None
        if type(listed) is ir.Build and site.callee_name.startswith(("parse_", "main")):
            yield from (str(each).partition("=")[0] for each in frame.code.literals(listed.elements))


def _literal_keys(frame: Frame) -> Iterator[object]:
    """Keys under which the program puts something in a dict, the environment included."""
    code = frame.code
    for op in code.ops:
        registers: tuple[int, ...] = ()
        if type(op) is ir.SetItem:
            registers = (op.key,)
        elif type(op) is ir.Build:
            registers = op.keys or ()
        elif type(op) is ir.Call and op.method in ("setdefault", "putenv", "update"):
            registers = op.arguments[:1]
            yield from dict(op.keywords)
        elif type(op) is ir.Call and op.keywords and code.callee_name(op) == "dict":
            yield from dict(op.keywords)
        for register in registers:
            if type(key := code.ops[register]) is ir.Const:
                yield key.value
            elif type(key) is ir.Take:
                yield patterns(frame, register)[0]


def _words(frame: Frame) -> Iterator[str]:
    """The strings, keywords and parameters of a body, any of which may become a key."""
    yield from (text.lstrip("-").replace("-", "_") for text in frame.code.strings)
    yield from (key for site in frame.sites.values() for key, _ in site.keywords)
    yield from (param.name for param in frame.code.params)


def parsed(flow: SettingsFlow, name: str) -> Term | None:
    """An attribute of what argparse or optparse returns. None if no option gives it."""
    return _parsed(flow, home_of(name), name)


@query(UNKNOWN)
def _parsed(flow: SettingsFlow, home: Home, name: str) -> Term | None:
    calls, vague, unnamed = gather(
        lambda each: published(flow, home_of(each), ("parser", each)), (name, "*", "")
    )
    if (
        vague
        or name in flow.index.outlined_writes
        or marked(flow, PROGRAM, "parsed arguments are open") is Stage.PRODUCTION
    ):
        return UNKNOWN
    if not calls:
        return UNKNOWN if unnamed else None

    def fill(slot: Slot) -> None:
        for token in calls:
            _store_parsed(flow, token, name, slot)
        store_writes(flow, slot, [None], name)

    return flow.slot(Slot(home, ("parsed", name)), SlotDetails(name, "variable", 0), fill)


@rule
def _store_parsed(flow: SettingsFlow, token: Token, name: str, slot: Slot) -> None:
    site = flow.sites[token]
    flow.add_store(slot, _parser_value(flow, site, name), flow.place_of(site))


def _parser_value(flow: SettingsFlow, site: Site, name: str) -> Term:
    option, method = Declaration(flow, site), site.callee_name
    if method == "set_defaults":
        return option.term(name) or UNKNOWN
    group = site.frame.sites.get(site.call.callee) if site.call else None
    is_required = option.may_be_true("required") or (
        group and Declaration(flow, group).may_be_true("required")
    )
    if {ir.STAR, ir.DOUBLE_STAR} & option.keywords.keys():
        return UNKNOWN
    is_plain = not {"action", "nargs", "const"} & option.keywords.keys() and option.keeps_text()
    choices = option.choices(option.keywords.get("choices")) if is_plain else []
    if option.may_be_true("required") or not option.flag:
        return either(choices)
    if is_required or is_spelt(flow, "passed flag", option.flag):
        return UNKNOWN
    action = option.text("action") or ""
    is_own_action = "action" in option.keywords and not (action or type(site.keyword("action")) is External)
    if is_own_action and "default" not in option.keywords:
        return UNKNOWN
    implied = const(_ACTION_DEFAULTS.get(action) if method == "add_argument" else None)
    return among(choices, Setting(option.flag, option.default() or implied))


def among(choices: list[Const], setting: Setting) -> Term:
    """A setting that is its default or one of its choices. With no choices, it may be anything."""
    chosen = (apply("if", apply("==", setting, each), each, NO_VALUE) for each in choices)
    return either([setting.default, *chosen]) if choices and setting.default is not UNKNOWN else setting


def _options_of(flow: SettingsFlow, frame: Frame) -> list[tuple[str, Term]]:
    options = gather(lambda token: _command_option(flow, token), flow.options_of.get(closure_of(frame), ()))
    return [option for option in options if option]


def of_command(flow: SettingsFlow, frame: Frame, name: str) -> Term | None:
    """What a framework passes to a command's parameter."""
    closure = closure_of(frame)
    if closure not in flow.options_of and (closure, "command") not in flow.marks:
        return None
    if is_spelt(flow, "invoked keyword", name):
        return UNKNOWN
    if closure not in flow.options_of:
        return flow.parameter_option(frame, name)
    values = [value for destination, value in _options_of(flow, frame) if destination == name]
    return either(values) if values else None


def are_all_known(flow: SettingsFlow, frame: Frame) -> bool:
    """Whether a command gets no keyword but those of the options that were seen."""
    closure = closure_of(frame)
    if (closure, "command") not in flow.marks or (closure, "unknown decorator") in flow.marks:
        return False
    known = dict(_options_of(flow, frame))
    return bool(known) and "" not in known


def flags_for(flow: SettingsFlow, name: str) -> list[Term]:
    """What production's commands get from options of this name, for a mapping that may be made of them."""
    options = gather(
        lambda token: _command_option(flow, token), published(flow, home_of(name), ("command option", name))
    )
    return [option[1] for option in options if option and isinstance(option[1], Setting | Apply)]


@query(("", UNKNOWN))
def _command_option(flow: SettingsFlow, token: Token) -> tuple[str, Term] | None:
    site = flow.sites[token]
    return None if site.call is None else flow.command_option(site)


def is_set(flow: SettingsFlow, frame: Frame, name: int, mapping: int) -> Term | None:
    """`name in os.environ`, `"pytest" in sys.modules` or `"--flag" in sys.argv`."""
    if frame.held[mapping] == External("sys.modules") and frame.code.literals((name,)) == ["pytest"]:
        return None if _may_run_under_tests(flow) else _set_by_tests(flow, FALSE)
    if frame.held[mapping] == External("os.environ"):
        return apply("bool", environment_variable(flow, flow.term(frame, name), FALSE))
    if frame.held[mapping] == External("sys.argv") and type(flag := frame.code.ops[name]) is ir.Const:
        return Setting(str(flag.value), FALSE) if str(flag.value).startswith("-") else None
    return None


def environment_variable(flow: SettingsFlow, name: Term | None, default: Term) -> Term:
    known = literal(name) if name else None
    if not isinstance(known, Const) or not isinstance(known.value, str):
        return UNKNOWN
    if _AMBIENT.fullmatch(known.value) or is_spelt(flow, "key", known.value):
        return UNKNOWN  # The program may set it itself, for its children or for later.
    if _OF_RUNNER.fullmatch(known.value) and not _may_run_under_tests(flow):
        return _set_by_tests(flow, default)
    return Setting(known.value, default)


def _may_run_under_tests(flow: SettingsFlow) -> bool:
    """Whether the product's users may run it from their own tests, as a library or a plug-in."""
    return flow.program.project.library or is_spelt(flow, "hooks into", "pytest")


def _set_by_tests(flow: SettingsFlow, default: Term) -> Term:
    """What is `default` in production, and anything once tests run."""

    def fill(slot: Slot) -> None:
        flow.add_store(slot, default, body_of(flow.module))
        flow.add_store(slot, UNKNOWN, body_of(flow.module), Stage.TEST_ONLY)

    details = SlotDetails("what a test runner sets", "variable", 1)
    return flow.slot(Slot(flow.home, ("test runner", default)), details, fill)
