"""Environment variables and command-line options, as the solver's settings.

Options are declared by calls such as `.option("--draft-model <path>")`, and read as properties of what the
parser gives. The two are joined by name, once all declarations have been seen.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from livepath_audit.analysis.facts import UNKNOWN, Apply, Const, Setting, Slot, Stage, Store, Term
from livepath_audit.analysis.javascript.flow.constants import constant_of, properties_of
from livepath_audit.analysis.javascript.flow.values import UNDEFINED, At
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.environment import Environment
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.syntax.javascript.grammar import arguments_of, string_of, user_of
from livepath_audit.syntax.native.nodes import Syntax, field, text

DECLARING = frozenset(
    {"option", "requiredOption", "Option", "createOption", "options", "parseArgs", "meow", "minimist", "mri"}
    | {"default", "demandOption"}
)
_OF_TEST_RUNNERS = re.compile(r"VITEST\w*|JEST_WORKER_ID|NODE_TEST_CONTEXT|TEST_WORKER_INDEX")
_MODES = ("NODE_ENV", "MODE")


def option_key(name: str) -> str:
    """`draft-model` and `draftModel` are one option."""
    return name.replace("-", "").lower() if len(name) > 1 else name


class Option(NamedTuple):
    """A declared option: its name without dashes, the properties that hold it, and its declaration."""

    name: str
    read_as: list[str]
    syntax: list[Syntax]
    at: At


class Settings:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._environment = graph, Environment(graph.project)
        self._declared: dict[str, list[Term]] = defaultdict(list)
        self._read: dict[tuple[str, str], Slot] = {}
        self._under_test = Slot("under test", "variable", "", 0)
        # The variables that the program, or the script that starts it, sets.
        self.assigned: set[str] = set()
        self._defaults: dict[str, list[Term]] = defaultdict(list)
        self._checked: dict[tuple[str, Term], Slot] = {}
        self.options: list[Option] = []

    def variable(self, name: str, default: Term = UNDEFINED) -> Term:
        if _OF_TEST_RUNNERS.fullmatch(name):
            return self._under_test
        if name in _MODES:  # A deployment may or may not set it.
            return Setting(name, terms.either([default, Const("production")]))
        if name in ("DEV", "PROD", "SSR"):
            return terms.given("DEV") if name == "DEV" else UNKNOWN
        is_set = name in self.assigned or self._environment.is_set(name)
        return UNKNOWN if is_set or default is UNKNOWN else Setting(name, default)

    def declare_variable(self, name: str, default: Term) -> None:
        self._defaults[name].append(default)

    def checked_variable(self, name: str, default: Term = UNKNOWN) -> Term:
        """A variable as a schema gives it back, which may not have been seen yet. `default` is for none."""
        if name in _MODES:
            return self.variable(name, Const("development"))
        return self._checked.setdefault((name, default), Slot(name, "variable", "", 0))

    def equals(self, left: Term, right: Term) -> Term:
        """`NODE_ENV === "test"` is no choice of the user's: it holds under a test runner."""
        for mode, value in ((left, right), (right, left)):
            if isinstance(mode, Setting) and mode.name in _MODES and value == Const("test"):
                return self._under_test
        return UNKNOWN if UNKNOWN in (left, right) else Apply("==", (left, right))

    def option(self, parser: str, name: str) -> Term | None:
        """A property of parsed options. None for one that holds more options, or the positional arguments."""
        if name in ("values", "opts", "_", "*"):
            return None
        return self._read.setdefault((parser, name), Slot(name, "variable", "", 0))

    def declare(self, name: str, call: Syntax, at: At) -> None:
        """Note the options that a call of commander, cac, yargs, meow, minimist or `parseArgs` declares."""
        given = arguments_of(call)
        first = string_of(given[0]) if given else None
        if first is not None and first.startswith("-"):
            self._declare_flags(name, first, given, call, at)
        elif name == "option" and first is not None:
            self._declare_described(first, given[-1], at)
        elif name in ("default", "demandOption"):
            for word in re.findall(r"[\w-]+", " ".join(map(text, given[:1]))):
                self._declared[option_key(word)].append(UNKNOWN)
        elif name in ("minimist", "mri"):
            defaults = properties_of(given[1]).get("default") if given[1:] else None
            for key, value in properties_of(defaults).items():
                self._add(key, constant_of(value))
        elif given:
            own = properties_of(given[-1])
            listed = (
                own
                if name in ("option", "options")
                else properties_of(own.get("options") or own.get("flags"))
            )
            for key, description in listed.items():
                self._declare_described(
                    re.sub(r"[A-Z]", r"-\g<0>", key).lower() if name == "meow" else key, description, at
                )

    def _declare_flags(self, name: str, flags: str, given: list[Syntax], call: Syntax, at: At) -> None:
        flag = max(re.findall(r"(?<![\w<\[-])--?([\w-]+)", flags) or [""], key=len)
        default = constant_of(given[-1]) if given[2:] else UNDEFINED
        if given[2:] and given[-1].type == "object":
            default = constant_of(properties_of(given[-1]).get("default"))
        elif len(given) == 3 and re.search(
            r"(?i)function|parse|^Number$", given[2].type + text(given[2])[:20]
        ):
            default = UNDEFINED
        is_required = name == "requiredOption"
        while name in ("Option", "createOption") and (user := user_of(call)).type == "member_expression":
            call, method = user_of(user), text(field(user, "property"))
            default = constant_of(next(iter(arguments_of(call)), None)) if method == "default" else default
            is_required |= method == "makeOptionMandatory"
        # An option with a callback may do its work there.
        if all(constant_of(each) is not UNKNOWN or each.type == "object" for each in given[2:]):
            self.options.append(Option(flag, [flag.removeprefix("no-")], given, at))
        if flag.startswith("no-"):
            self._declared[option_key(flag[3:])].append(Setting(f"--{flag}", terms.TRUE))
        else:
            self._add(flag, UNKNOWN if is_required else default)

    def _declare_described(self, name: str, description: Syntax, at: At) -> None:
        own = properties_of(description)
        if own.keys() & {"type", "describe", "description"} and not own.keys() & {"coerce", "config"}:
            aliases = re.findall(r"[\w-]+", text(own.get("alias")))
            self.options.append(Option(name, [name, *aliases], [description], at))
        is_required = not own or {"demandOption", "demand", "required", "isRequired"} & own.keys()
        self._add(name, UNKNOWN if is_required else constant_of(own.get("default")))

    def _add(self, name: str, default: Term) -> None:
        flag = "-" * min(2, len(name)) + name
        self._declared[option_key(name)].append(UNKNOWN if default is UNKNOWN else Setting(flag, default))

    def stores(self) -> list[Store]:
        start = self._graph.start
        found = [
            Store(self._under_test, UNDEFINED, start),
            Store(self._under_test, UNKNOWN, start, Stage.TEST_ONLY),
        ]
        for (name, default), slot in self._checked.items():
            found += (Store(slot, self.variable(name, e), start) for e in self._defaults.get(name, [default]))
        for (parser, name), slot in self._read.items():
            flag = "-" * min(2, len(name)) + name
            undeclared = Setting(flag, UNDEFINED) if parser == "<options of any name>" else UNKNOWN
            found += (
                Store(slot, each, start) for each in self._declared.get(option_key(name)) or [undeclared]
            )
        return found
