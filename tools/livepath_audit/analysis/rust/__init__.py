"""Reachability for Rust, without a build.

`link` works in four steps:

1. The module tree of each crate in the Cargo manifests is read, with its items (`items.py`).
2. Imports are resolved (`names.py`), and `impl` blocks are joined to their types and traits (`program.py`).
3. Each body is walked once (`walk/`), which infers enough types to resolve most method calls.
4. Roots are added (`roots.py`), and so are the calls that nobody writes, such as those of `Drop`.

Calls through a trait use rapid type analysis: an implementation is reached once both the call and a
construction of its type are. Macros are searched for names, not expanded.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping

from livepath_audit.analysis.facts import Facts, Node
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import Graph
from livepath_audit.analysis.rust import pyo3, templates
from livepath_audit.analysis.rust.attributes import Build, feature_setting
from livepath_audit.analysis.rust.program import Program
from livepath_audit.analysis.rust.roots import Roots
from livepath_audit.analysis.rust.walk.body import walk_bodies
from livepath_audit.project.manifests.cargo import Package, Target, identifier, read_packages, targets_of
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.registry import RUST
from livepath_audit.syntax.rust.grammar import bare, checked_source

_MAIN = re.compile(r"^(?:pub +)?(?:async +)?fn +main\s*\(", re.MULTILINE)


def parse(path: str, source: bytes) -> str:
    """Paths mean nothing until the module tree is known, so the grammar waits for `link`."""
    return checked_source(source)


def has_roots(units: Mapping[str, str], project: Project) -> bool:
    programs = (path for path in units if posixpath.basename(path) not in ("build.rs", "lib.rs"))
    return any(project.role(path) is Role.PRODUCTION and _MAIN.search(bare(units[path])) for path in programs)


def link(units: Mapping[str, str], project: Project, facts: Facts) -> None:
    graph = Graph(RUST.name, project, facts)
    program = Program(graph, units)
    targets = targets_of(read_packages(project, facts.skipped), units)
    for target in targets:
        _add_crate(program, target)
    # What no manifest leads to may still be built by hand, or pulled in by a macro.
    loose = Package("crate", "", {})
    for path in sorted(
        units, key=lambda path: (not path.endswith("lib.rs"), not _MAIN.search(units[path]), path)
    ):
        if path not in program.collector.modules:
            stem = posixpath.basename(path)[:-3]
            name = "crate" if stem in ("lib", "main") else identifier(stem)
            _add_crate(program, Target(name, path, project.role(path), loose, is_library=stem == "lib"))
    program.resolve_pending()
    walk_bodies(program)
    Roots(program).add()
    pyo3.add_exports(program)
    templates.add_calls(program)
    program.finish()
    graph.finish()
    _call_other_languages(program)
    facts.nodes += (
        each.node for each in program.functions if each.body and not each.context.build.only_tests
    )


def _add_crate(program: Program, target: Target) -> None:
    required = (feature_setting(name, target.package.enabled) for name in target.required_features)
    root = program.collector.crate(target, Build(terms.all_of(*required)))
    if target.is_library:
        for name in (target.name, target.package.name):
            program.names.libraries.setdefault(name, root)


def _call_other_languages(program: Program) -> None:
    """A function declared in an `extern` block is the C function of that name."""
    exported: dict[str, list[Node]] = defaultdict(list)
    for export in program.graph.facts.exports:
        exported[export.name].append(export.node)
    for function in program.functions:
        if not function.body and not function.owner:
            for node in exported.get(function.name, ()):
                program.graph.edge(function.node, node, function.node.line)
