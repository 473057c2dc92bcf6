"""A test runner's command line, and the expressions of pytest's -k and -m."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable

from livepath_audit.project.manifests.shell import Words

_SWITCH = re.compile(r"-[qvxsl]+|-r\w+|--(?:quiet|verbose|exitfirst|strict.*|no-.*|lf|ff|disable-warnings)")
_TAKES_VALUE = re.compile(r"-[kmcpo]|--(?:ignore.*|deselect|junit-?xml|rootdir|basetemp|cov|confcutdir)")
_COLLECTION_KEYS = {"python_files", "python_classes", "python_functions", "testpaths", "norecursedirs"}


class Arguments:
    """A command's options, each with all the values that it was given, and its other words."""

    def __init__(self, words: Words, takes_value: Callable[[str], object]) -> None:
        self.options: dict[str, Words] = defaultdict(list)
        self.positional: Words = []
        # The options whose value was the next word, with that word.
        self.separate: list[tuple[str, str]] = []
        pending = words[::-1]
        while pending:
            word = pending.pop()
            if not word.startswith("-"):
                self.positional.append(word)
            elif word.startswith("--") and "=" in word:
                self.options[word.partition("=")[0]].append(word.partition("=")[2])
            elif not word.startswith("--") and word[2:] and takes_value(word[:2]):
                self.options[word[:2]].append(word[2:].removeprefix("="))
            elif takes_value(word) and pending and not pending[-1].startswith("-"):
                self.separate.append((word, pending[-1]))
                self.options[word].append(pending.pop())
            else:
                self.options[word].append("")

    def all(self, *flags: str) -> Words:
        return [value for flag in flags for value in self.options.get(flag, ())]

    def last(self, flag: str, default: str = "") -> str:
        return self.options.get(flag, [default])[-1]


class PytestArguments(Arguments):
    def __init__(self, words: Words) -> None:
        super().__init__(words, lambda flag: not _SWITCH.fullmatch(flag))
        # A plug-in's option may be a switch, and then the word after it is a test.
        self.possible_targets = [value for flag, value in self.separate if not _TAKES_VALUE.fullmatch(flag)]
        self._overrides = {each.partition("=")[0] for each in self.all("-o", "--override-ini")}
        # Whether it collects by other rules than the project's settings.
        self.has_own_rules = bool(self._overrides & _COLLECTION_KEYS or self.all("-c", "--config-file"))

    def marker_expression(self, in_addopts: str) -> str:
        """A command's own -m replaces the one in `addopts`."""
        return self.last("-m", "" if "addopts" in self._overrides else in_addopts)


def may_hold(expression: str, has: Callable[[str], bool | None]) -> bool:
    """Whether a test could satisfy an expression. `has` gives None for a word that it cannot decide."""
    words = re.findall(r"[^\s()]+|[()]", expression)
    known = (w if w in ("and", "or", "not", "(", ")") else str(None if "$" in w else has(w)) for w in words)

    def value(node: ast.expr) -> bool | None:
        if isinstance(node, ast.UnaryOp):
            return None if (operand := value(node.operand)) is None else not operand
        if isinstance(node, ast.BoolOp):
            values, decisive = [value(each) for each in node.values], isinstance(node.op, ast.Or)
            return decisive if decisive in values else None if None in values else not decisive
        return node.value if isinstance(node, ast.Constant) and isinstance(node.value, bool) else None

    try:
        return value(ast.parse(" ".join(known), mode="eval").body) is not False
    except (SyntaxError, RecursionError, MemoryError):
        return True
