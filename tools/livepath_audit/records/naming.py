"""Finds the functions and guards that Owed rows name."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from livepath_audit.analysis.facts import Node, Stage
from livepath_audit.analysis.model import GuardEntry
from livepath_audit.analysis.result import Analysis
from livepath_audit.records.anchors import Anchor
from livepath_audit.records.library import Library
from livepath_audit.records.owed import OwedRow
from livepath_audit.syntax.model import Definition
from livepath_audit.syntax.names import last_part, name_parts
from livepath_audit.syntax.registry import language_of

DEAD = ("test-only", "unreached")


@dataclass(slots=True)
class Code:
    """What one anchor or bare name stands for."""

    functions: list[Node] = field(default_factory=list)
    # (path, first line, last line)
    regions: list[tuple[str, int, int]] = field(default_factory=list)


class Naming:
    def __init__(self, analysis: Analysis, library: Library, open_rows: list[OwedRow]) -> None:
        self._analysis, self._resolver, self._rows = analysis, library.resolver, open_rows

    def covers(self, guard: GuardEntry) -> bool:
        """Whether an open row names the guard's line, code around it, or the scope or check that it uses."""
        used = re.findall(r"\w+", guard.text.partition("(")[0]) if guard.kind != "refusal" else []
        return self.is_owed(guard.path, guard.line) or not self._dead_names.isdisjoint(used)

    @cached_property
    def _dead_names(self) -> set[str]:
        """The last name of each class or function that a row rightly calls dead."""
        subjects = (each for row in self._rows if row.verdict in DEAD for each in row.subjects)
        return {
            (subject if isinstance(subject, str) else subject.symbol).rpartition(".")[2]
            for subject in subjects
            if self._is_dead(self.code(subject, names_classes=True).functions)
        }

    def _is_dead(self, functions: list[Node]) -> bool:
        return bool(functions) and min(map(self._analysis.stage, functions)) > Stage.OPT_IN

    def is_owed(self, path: str, line: int) -> bool:
        return any(first <= line <= last for first, last in self._owed_regions.get(path, ()))

    def code(self, subject: Anchor | str, names_classes: bool) -> Code:
        if isinstance(subject, str):
            return self._by_bare_name(subject, names_classes)
        code = Code()
        for path in [] if subject.upstream or subject.is_file else self._resolver.candidates(subject):
            resolution = self._resolver.resolve_in(subject, path)
            if resolution.state != "resolved":
                continue
            in_file = self._by_path.get(path, [])
            for definition in resolution.definitions:
                code.functions += self._defined_by(path, definition)
                code.regions.append((path, definition.span.line, definition.span.end_line))
            for first, last in () if resolution.definitions else subject.lines:
                touched = [node for node in in_file if node.line <= last and first <= node.end_line]
                around = [node for node in touched if node.line <= first and last <= node.end_line]
                code.functions += around[-1:] or touched
                code.regions.append((path, first, last))
        code.regions += [(node.path, node.line, node.end_line) for node in code.functions]
        return code

    def _defined_by(self, path: str, definition: Definition) -> list[Node]:
        """The function itself, or the methods of a class, wherever a header's declarations are defined."""
        name, language = _dotted(definition.name), language_of(path)
        inside = [node for node in self._by_path.get(path, []) if definition.span.holds_line(node.line)]
        if language and path.lower().endswith(language.header_suffixes):
            namesakes = self._by_word.get(last_part(definition.name), [])
            return [n for n in namesakes if n.language == language.name and name in _dotted(n.name)] or inside
        return [node for node in inside if _dotted(node.name).endswith(name)] or inside

    def _by_bare_name(self, name: str, names_classes: bool) -> Code:
        """A name without a file must single out one function or class, if need be among the dead ones."""
        groups: dict[tuple[str, str], list[Node]] = defaultdict(list)
        for node in self._by_word.get(last_part(name), []):
            outer, found, inner = _dotted(node.name).rpartition(f".{name}.")
            if found and (names_classes or not inner):
                # A class's methods may be in several files, while namesakes in two files are two functions.
                groups[outer, "" if inner else node.path].append(node)
        for outer in {outer for outer, path in groups if path}:
            groups.pop((outer, ""), None)  # These are nested in that function, and are not a class's methods.
        dead = [nodes for nodes in groups.values() if self._is_dead(nodes)]
        choices = list(groups.values()) if len(groups) == 1 else dead
        if len(choices) != 1:  # A name in full, as reports print it, wins over longer ones that end with it.
            choices = [nodes for nodes in groups.values() if _dotted(nodes[0].name) == f".{name}."]
        functions = choices[0] if len(choices) == 1 else []
        return Code(functions, [(node.path, node.line, node.end_line) for node in functions])

    @cached_property
    def _owed_regions(self) -> dict[str, set[tuple[int, int]]]:
        regions = defaultdict(set)
        for row in self._rows:
            # A passing mention of a class excuses nothing: the row must say that it is not reached.
            names_classes = row.verdict in DEAD
            for subject in row.subjects:
                for path, first, last in self.code(subject, names_classes).regions:
                    regions[path].add((first, last))
        return regions

    @cached_property
    def _by_path(self) -> dict[str, list[Node]]:
        by_path = defaultdict(list)
        for node in self._analysis.symbols:
            by_path[node.path].append(node)
        return by_path

    @cached_property
    def _by_word(self) -> dict[str, list[Node]]:
        by_word = defaultdict(list)
        for node in self._analysis.symbols:
            for word in set(name_parts(node.name)):
                by_word[word].append(node)
        return by_word


def _dotted(name: str) -> str:
    """The name with a dot around each part, so that a substring is made of whole parts."""
    return f".{'.'.join(name_parts(name))}."
