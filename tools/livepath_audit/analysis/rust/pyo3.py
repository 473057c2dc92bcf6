"""The names under which Python sees what PyO3's attributes export."""

import re
from collections.abc import Iterator

from livepath_audit.analysis.facts import Export
from livepath_audit.analysis.rust.attributes import Attribute, arguments_of
from livepath_audit.analysis.rust.model import Function, Impl
from livepath_audit.analysis.rust.program import Program

_RENAMED = re.compile(r'\bname\s*=\s*"(\w+)"')


def add_exports(program: Program) -> None:
    graph = program.graph
    modules = [each for each in program.functions if _has(each.attributes, "pymodule")]
    for function in modules:
        graph.facts.exports.append(
            Export(_name(function.name, function.attributes), "", graph.unknown_call(function))
        )
        graph.edge(function.node, graph.start, function.node.line)
    names = [_name(each.name, each.attributes) for each in modules]
    for module, attributes in program.collector.inline_modules:
        if _has(attributes, "pymodule"):
            names.append(_name(module.name.rpartition("::")[2], attributes))
            graph.facts.exports.append(Export(names[-1], "", graph.start))
    for function in program.functions if names else ():
        for name in _python_names(function):
            graph.facts.exports += (Export(each, name, graph.unknown_call(function)) for each in names)


def _has(attributes: list[Attribute], name: str) -> bool:
    return any(each.name.rpartition("::")[2] == name for each in attributes)


def _name(written: str, attributes: list[Attribute]) -> str:
    renamed = _RENAMED.search(arguments_of(attributes, "pyo3", "pyfunction", "pymodule", "pyclass"))
    return renamed[1] if renamed else written


def _python_names(function: Function) -> Iterator[str]:
    owner, name = function.owner, _name(function.name, function.attributes)
    if _has(function.attributes, "pyfunction"):
        yield name
    elif isinstance(owner, Impl) and owner.record and _has(owner.attributes, "pymethods"):
        if _has(function.attributes, "new"):
            name = "__init__"
        elif _has(function.attributes, "getter"):
            name = arguments_of(function.attributes, "getter") or name.removeprefix("get_")
        yield f"{_name(owner.record.short_name, owner.record.attributes)}.{name}"
