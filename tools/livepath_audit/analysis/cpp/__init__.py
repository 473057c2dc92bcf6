"""Reachability for C, C++ and CUDA, without a build.

Macros cross files, so `parse` only strips one file down, and `link` does the rest in four steps:

1. Each file is preprocessed and parsed, and its declarations are entered in scopes (`declarations.py`).
2. Prototypes are joined to definitions, classes to their bases, and declarations get types (`program.py`).
3. Each body is walked once (`walk/`), which resolves its calls by name lookup and overload resolution.
4. Roots are added (`roots.py`), and so are the calls that nobody writes, such as those of destructors.

Virtual calls use rapid type analysis: an override is reached once both the call and a construction of its
class are. A template is analysed once, for all its instantiations.
"""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from contextlib import suppress

from livepath_audit.analysis.cpp.conventions import TEST_FRAMEWORK
from livepath_audit.analysis.cpp.model import Context, File
from livepath_audit.analysis.cpp.program import Program
from livepath_audit.analysis.cpp.roots import Roots
from livepath_audit.analysis.cpp.walk.body import new_walk, walk_bodies
from livepath_audit.analysis.facts import UNKNOWN, Facts, Node, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import UNPARSED, Graph
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.cmake import options_off_by_default
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.cpp.declarations import read_declarations
from livepath_audit.syntax.cpp.includes import Includes
from livepath_audit.syntax.cpp.macros import MacroTable, unexpanded
from livepath_audit.syntax.cpp.preprocessor import Preprocessed, Preprocessor
from livepath_audit.syntax.cpp.source import Unit, digest
from livepath_audit.syntax.native.nodes import WORD, first_error, read_source
from livepath_audit.syntax.registry import CPP

_MAIN = re.compile(r"^[\w \t]{0,40}\b(?:w?main|_tmain|w?WinMain)\s*\([^;{}]{0,300}\{", re.MULTILINE)
_TEST_HELPER = re.compile(r"(?i)test|mock|fake|fixture")
_CALLS_C = (".m", ".mm", ".pyx", ".pxi", ".y", ".yy", ".l", ".s", ".asm")
_IN_ANOTHER_LANGUAGE = "named in a file of a language that is not parsed"
_IN_ANOTHER_BUILD = "another definition of a macro names it"


def parse(path: str, source: bytes) -> Unit:
    return digest(read_source(source))


def has_roots(units: Mapping[str, Unit], project: Project) -> bool:
    return any(
        project.role(path) is Role.PRODUCTION and _MAIN.search(unit.code) for path, unit in units.items()
    )


def link(units: Mapping[str, Unit], project: Project, facts: Facts) -> None:
    graph, preprocessor = Graph(CPP.name, project, facts), Preprocessor(units, project)
    _find_test_support(units, preprocessor.includes, project)
    program = Program(graph, _build_options(project, preprocessor.macros))
    files: dict[str, File] = {}
    mentions: list[tuple[File, int, Iterable[str], str]] = []
    for path, unit in units.items():
        parsed = preprocessor.parse(path)
        file = files[path] = _new_file(graph, preprocessor.includes, path, unit, parsed)
        expanded, root = parsed.expanded, parsed.root
        if root.has_error:
            graph.check_braces(path, unit.code, parsed.line(first_error(root)))
        program.collector.collect(read_declarations(root), Context(file, program.names.top))
        mentions += ((file, line, names, _IN_ANOTHER_BUILD) for line, names in expanded.mentions)
        mentions += ((file, line, WORD.findall(code), UNPARSED) for line, code in unit.dropped)
        mentions += (
            (file, expanded.lines[row], WORD.findall(code), "a macro is given its name")
            for row, code in parsed.removed
        )
    program.resolve_pending()
    walk_bodies(program)
    for each in program.collector.outside_functions:
        walk = new_walk(program, each.context, each.context.file.module)
        (walk.give_up if each.item.kind == "unparsed" else walk.value)(each.item.syntax)
    _add_mentions(program, files, mentions)
    _add_foreign_callers(program, preprocessor)
    Roots(program, files).add()
    program.finish()
    graph.finish()
    facts.nodes += (each.node for each in program.functions if each.body)


def _new_file(graph: Graph, includes: Includes, path: str, unit: Unit, parsed: Preprocessed) -> File:
    return File(path, graph.project.role(path), parsed, includes, graph.node(path, path, 1, "module"), unit)


def _find_test_support(units: Mapping[str, Unit], includes: Includes, project: Project) -> None:
    """Test helpers and fuzz targets often lie among the sources, under names that prove nothing."""
    entries = {posixpath.normpath(spec.partition("::")[0]) for spec in project.config.entry}
    for path, unit in units.items():
        if project.role(path) is not Role.PRODUCTION or path in entries:
            continue
        if "LLVMFuzzerTestOneInput" in unit.code and "fuzz" in path.lower():
            project.set_role(path, Role.SUPPORT)
        elif _TEST_HELPER.search(posixpath.basename(path)):
            included = (units[each].includes for each in includes.seen_from(path) if each in units)
            if any(TEST_FRAMEWORK.search(name) for each in included for _, name in each):
                project.set_role(path, Role.TEST)


def _add_mentions(
    program: Program, files: dict[str, File], mentions: list[tuple[File, int, Iterable[str], str]]
) -> None:
    """Join each name that could not be parsed in place to the function around its line."""
    ordered: dict[File, list[Node]] = {}
    for file in files.values():
        ordered[file] = sorted((each.node for each in file.functions), key=lambda node: node.line)
        for name in sorted(file.unparsed_writes):
            for data in program.names.data.get(name, ()):
                program.graph.store(data.variable, UNKNOWN, file.module)
    done: set[tuple[Node, int]] = set()
    for file, line, names, doubt in mentions:
        before = ordered[file][: bisect_right(ordered[file], line, key=lambda node: node.line)][-20:]
        source = next((node for node in reversed(before) if node.end_line >= line), file.module)
        if (source, id(names)) not in done:
            done.add((source, id(names)))
            for name in sorted(set(names)):
                for target in program.mentioned(name, file):
                    program.graph.edge(source, target, line, doubt)


def _add_foreign_callers(program: Program, preprocessor: Preprocessor) -> None:
    """Objective-C, Cython, grammars and assembly are not parsed, but they call and set what they name."""
    graph, project = program.graph, program.graph.project
    for path in (path for path in project.files if path.lower().endswith(_CALLS_C)):
        with suppress(SourceError):
            names = WORD.findall(project.read_text(path))
            empty = preprocessor.parse(path, unexpanded(""))
            file = _new_file(graph, preprocessor.includes, path, Unit(), empty)
            graph.run_at_start(file.module, file.role)
            walk = new_walk(program, Context(file, program.names.top), file.module)
            walk.mention((each for each in names if each != "main"), empty.root, _IN_ANOTHER_LANGUAGE)


def _build_options(project: Project, macros: MacroTable) -> dict[str, Term]:
    """The CMake options that are off by default. A macro of the same name is a setting."""
    options = options_off_by_default(project)
    return {name: terms.given(name) for name in options if name not in macros.defined_in}
