"""The functions, classes and files that can be shown to be dead, and the calls between them."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import msgpack

from livepath_audit.analysis.facts import Edge, Node, Stage, owner
from livepath_audit.analysis.python.starts import LOOKS_LIKE_PLUGIN
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.survey import ClassOutline, Survey
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import TEST_SUPPORT, Role, is_foreign
from livepath_audit.syntax.names import last_part

if TYPE_CHECKING:
    import networkx as nx

# The interpreter, a debugger or a library may call these on any object.
_PROTOCOL_METHOD = re.compile(r"__(?!init__|call__)\w+__")
# JavaScript has no abstract methods, so a base class writes them so.
_ONLY_THROWS = re.compile(r"\s*(?:async )?\w+\([^()]*\)[^{}]*\{\s*throw [^;]*;?\s*\}\s*")
# Servers and frameworks read such files by a name that they are given outside the tree.
SETTINGS_FILE = re.compile(r"(?i)settings|conf|version|(?:^|/)__\w+__\.py$")


@dataclass(slots=True, eq=False)
class Unit:
    """A dead function, or a dead class or file that has no function."""

    kind: Literal["function", "class", "file"]
    name: str
    # The name without its module, which survives a move to another file.
    local_name: str
    path: str
    line: int
    end_line: int
    # A digest of its text below the first line, which survives a renaming.
    body: bytes = b""
    node: Node | None = field(default=None, repr=False)


class DeadCode:
    def __init__(self, analysis: Analysis, own: Collection[str] = ()) -> None:
        """The files in `own` are judged even if they look vendored or generated."""
        self.analysis, self.project, self._own = analysis, analysis.project, own
        # The Python files that are not tests, and that could be parsed.
        self.surveys = {
            path: msgpack.decode(packed, type=Survey)
            for path, packed in analysis.facts.surveys.items()
            if self.project.role(path) is not Role.TEST
        }
        self.modules: dict[str, Node] = {}
        self.loaded: set[str] = set()
        for node in analysis.facts.nodes:
            if node.kind == "module" and node.language == "python":
                self.modules.setdefault(node.path, node)
                self.loaded.update([node.path] if self.is_live(node) else [])
        self.functions: dict[str, list[Node]] = defaultdict(list)
        for node in analysis.symbols:
            self.functions[node.path].append(node)
        self._texts: dict[str, list[str]] = {}
        self._dead_classes: dict[str, list[ClassOutline]] = {}

    def is_live(self, node: Node) -> bool:
        return self.analysis.stage(node.copy_of or node) <= Stage.OPT_IN

    def is_dead_file(self, path: str) -> bool:
        return path not in self.loaded and not any(map(self.is_live, self.functions.get(path, ())))

    def lines(self, path: str) -> list[str]:
        if path not in self._texts:
            self._texts[path] = []
            with suppress(SourceError):
                self._texts[path] = self.project.read_text(path).split("\n")
        return self._texts[path]

    @cached_property
    def units(self) -> list[Unit]:
        """In source order."""
        units = []
        for path in sorted({*self.functions, *self.surveys}):
            is_shipped = self.project.role(path) is Role.PRODUCTION or path in self.loaded
            found = list(self._units_in(path)) if is_shipped and not self.is_for_others(path) else []
            if found and not self.is_foreign(path):
                units += sorted(found, key=lambda each: each.line)
        for unit in units:
            text = "".join("".join(self.lines(unit.path)[unit.line : unit.end_line]).split())
            unit.body = hashlib.sha256((text or unit.name).encode(errors="replace")).digest()
        return units

    def is_foreign(self, path: str) -> bool:
        return self.project.is_in_submodule(path) or (path not in self._own and self._looks_foreign(path))

    def _looks_foreign(self, path: str) -> bool:
        return is_foreign(path, "\n".join(self.lines(path)[:20]))

    def foreign_files(self) -> set[str]:
        """The vendored and generated files outside tests and submodules."""
        paths = (each for each in {*self.functions, *self.surveys} if not self.project.is_in_submodule(each))
        return set(filter(self._looks_foreign, paths))

    def guessed_files(self) -> set[str]:
        """The files that only a guess loads, for looking like plug-ins."""
        steps = {
            path: label.step for path in self.loaded if (label := self.analysis.label(self.modules[path]))
        }
        return {
            path for path, step in steps.items() if type(step) is Edge and step.doubt == LOOKS_LIKE_PLUGIN
        }

    def surely_loaded(self) -> set[str]:
        labels = {path: self.analysis.label(self.modules[path]) for path in self.loaded}
        return {path for path, label in labels.items() if label and not label.rank[1]}

    def is_for_others(self, path: str) -> bool:
        """Whether production has no need to load it: a script outside every package, or helpers for tests."""
        is_script = path in self.surveys and self.surveys[path].is_script and not self._is_in_package(path)
        return path not in self.loaded and (is_script or bool(TEST_SUPPORT.search(path)))

    def stands_alone(self, path: str) -> bool:
        """Whether it is a script outside every package that no file names."""
        stem = posixpath.basename(path).removesuffix(".py")
        return self.surveys[path].is_script and not (self._is_in_package(path) or self._is_imported(stem))

    def _is_in_package(self, path: str) -> bool:
        return posixpath.join(posixpath.dirname(path), "__init__.py") in self.surveys

    def _units_in(self, path: str) -> Iterator[Unit]:
        survey, functions = self.surveys.get(path) or Survey(), self.functions.get(path, [])
        module = self.modules.get(path)
        prefix = f"{module.name}." if module else ""
        for node in functions:
            if not (self.is_live(node) or node.line in survey.declarations or self._is_hook(node, survey)):
                local_name = node.name.removeprefix(prefix)
                yield Unit("function", node.name, local_name, path, node.line, node.end_line, node=node)
        if module is None or self.project.is_library(path):  # A library's users may name any class or file.
            return
        for each in survey.classes:
            is_used = self._is_named(each.name) or prefix + each.name in self._built
            if each.is_inert and not is_used and not self._inside(path, each):
                yield Unit("class", prefix + each.name, each.name, path, each.line, each.end_line)
        stem = posixpath.basename(path).partition(".")[0]
        is_data = not (functions or survey.classes or path in self.loaded or SETTINGS_FILE.search(path))
        if is_data and self._is_in_package(path) and not self._is_imported(stem) and any(self.lines(path)):
            yield Unit("file", module.name, stem, path, 1, module.end_line, node=module)

    def _is_imported(self, stem: str) -> bool:
        return self._is_named(stem) or any(stem in each.imported for each in self.surveys.values())

    def _is_hook(self, node: Node, survey: Survey) -> bool:
        """Whether it only completes an interface: as an empty default, a refusal or a special method."""
        name = last_part(node.name)
        if node.line in survey.refusing_methods and any(
            name in s.abstract_names for s in self.surveys.values()
        ):
            return self.dead_class_at(node.path, node.line) is None
        if node.language in ("javascript", "typescript") and name in self._live_names:
            code = "".join(self.lines(node.path)[node.line - 1 : node.end_line])
            return bool(_ONLY_THROWS.fullmatch(code))
        if node.line in survey.empty_methods and name in self._live_names:
            return self.dead_class_at(node.path, node.line) is None or self._is_subclassed(node)
        is_special = node.language == "python" and _PROTOCOL_METHOD.fullmatch(name)
        return bool(is_special) and node.path in self.loaded and not self.dead_class_at(node.path, node.line)

    def _is_subclassed(self, method: Node) -> bool:
        return method.path in self.loaded and self._is_named(method.name.rpartition(".")[0])

    @cached_property
    def _live_names(self) -> set[str]:
        return {last_part(node.name) for node in self.analysis.symbols if self.is_live(node)}

    def _is_named(self, name: str) -> bool:
        return name.rpartition(".")[2] in self._mentions

    @cached_property
    def _mentions(self) -> set[str]:
        return set().union(*(words for s in self.surveys.values() for words in (s.names, s.attributes)))

    def _inside(self, path: str, outline: ClassOutline) -> list[Node]:
        return [n for n in self.functions.get(path, ()) if outline.line <= n.line <= outline.end_line]

    @cached_property
    def _built(self) -> set[str]:
        types = (each for each in self.analysis.solution.labels if type(each) is Node and each.kind == "type")
        return {each.name for each in types if self.is_live(each)}

    def dead_class_at(self, path: str, line: int) -> ClassOutline | None:
        """The outermost class around a line that production neither builds nor runs a method of."""
        if path not in self._dead_classes:
            classes = self.surveys[path].classes if path in self.surveys and path in self.modules else []
            self._dead_classes[path] = [
                each
                for each in classes
                if f"{self.modules[path].name}.{each.name}" not in self._built
                and (each.is_inert or path not in self.loaded or not self._is_named(each.name))
                and not any(map(self.is_live, self._inside(path, each)))
            ]
        return next((each for each in self._dead_classes[path] if each.line <= line <= each.end_line), None)

    @cached_property
    def edges_into(self) -> dict[Node, list[Edge]]:
        """The edges that lead to each dead node."""
        edges = defaultdict(list)
        labels = self.analysis.solution.labels
        for edge in self.analysis.facts.edges:
            label = labels.get(edge.target)
            if (label is None or label.rank[0] > Stage.OPT_IN) and not self.is_live(edge.target):
                edges[edge.target.copy_of or edge.target].append(edge)
        return edges

    @cached_property
    def graph(self) -> nx.DiGraph[Node]:
        """The resolved calls between dead nodes outside tests. A function also leads to those inside it."""
        import networkx as nx  # A tree with no dead code does without it.

        graph: nx.DiGraph[Node] = nx.DiGraph()
        around: list[Node] = []
        for node in (unit.node for unit in self.units if unit.node):
            graph.add_node(node)
            around = [n for n in around if n.path == node.path and n.line < node.line <= n.end_line]
            graph.add_edges_from((each, node) for each in around[-1:])
            around.append(node)
        for target, edges in self.edges_into.items():
            for source in (owner(edge.source) for edge in edges if not edge.doubt):
                if not self.is_live(source) and self.project.role(source.path) is not Role.TEST:
                    graph.add_edge(source.copy_of or source, target)
        return graph

    def reached_from(self, starts: Iterable[Node]) -> set[Node]:
        """The starts, and the dead nodes that they lead to."""
        import networkx as nx

        reached = set(starts)
        sources = [each for each in reached if each in self.graph]
        return reached.union(*nx.bfs_layers(self.graph, sources)) if sources else reached
