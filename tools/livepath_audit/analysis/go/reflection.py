"""The methods and fields that templates and `reflect` use by name, and the functions that assembly calls."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.analysis.facts import Node
from livepath_audit.analysis.go.dispatch import State
from livepath_audit.analysis.go.model import File, Foreign
from livepath_audit.analysis.go.program import Program
from livepath_audit.errors import SourceError
from livepath_audit.project.roles import Role
from livepath_audit.syntax.go.grammar import strings_in
from livepath_audit.syntax.native.nodes import text

_TEMPLATE_FILE = re.compile(
    r"(?i)\.(?:html?|gohtml|(?:go)?te?m?pl|gotxt|txt|xml|ya?ml|md|jet|qtpl|eml|sql)$"
    r"|(?:^|/)(?:te?mpl\w*|views?|layouts?|partials)/|\.te?m?pl\."
)
_NO_TEMPLATE = re.compile(r"(?i)\.(?:go|png|jpe?g|gif|ico|webp|woff2?|ttf|pdf|zip|gz)$")
_RENDERS = re.compile(r'/template"|\.HTML\(|\.Render\(')
_PARSES_INPUT = re.compile(r"\.Parse\((?:\*\w|flag\.|os\.(?:Args|Getenv)|[\w.]*?(\w*[fF]ormat\w*)\))")
_CALLS_ANY_METHOD = re.compile(r'\.Method\(\w|\.MethodByName\((?!"\w+"\))')


def add_reflected_calls(program: Program) -> None:
    graph = program.graph
    for named in program.named:  # ent's generator calls the methods of a schema.
        if Foreign("entgo.io/ent") in program.resolve(named).embedded:
            program.mark(named, "handed", graph.start, 1)
    _add_assembly(program)
    marks = {("{{", "}}")}.union(
        *(re.findall(r'\.Delims\("([^"]+)", "([^"]+)"\)', each.code) for each in program.files)
    )
    action = re.compile("(?s)" + "|".join(f"{re.escape(a)}.{{0,1000}}?{re.escape(b)}" for a, b in marks))

    def named_in(template: str) -> list[str]:
        return re.findall(r"\.([A-Z]\w*)", " ".join(action.findall(template)))

    for template in _template_files(program):
        _use(program, graph.start, named_in(template))
    for file in program.files:
        strings = strings_in(file.code) if any(start in file.code for start, _ in marks) else []
        _use(program, file.node, named_in(" ".join(strings)))
        _use(program, file.node, re.findall(r'MethodByName\("(\w+)"\)', file.code))
        for function in file.functions if '"reflect"' in file.code or '/template"' in file.code else ():
            if '"reflect"' in file.code and _CALLS_ANY_METHOD.search(text(function.syntax)):
                _call_every_method(program, function.node, "boxed")
            if '/template"' in file.code and _parses_input(text(function.syntax), file):
                _call_every_method(program, function.node, "shown")


def _add_assembly(program: Program) -> None:
    for path in (each for each in program.project.files if each.endswith(".s")):
        with suppress(SourceError):
            names = re.findall(r"(?m)^(?!TEXT).*\u00b7(\w+)", program.project.read_text(path))
            for file in (each for each in program.files if each.package.folder == posixpath.dirname(path)):
                for function in (each for each in file.functions if each.name in names):
                    program.graph.hidden_call(file.node, function, "assembly names it")


def _use(program: Program, place: Node, names: list[str]) -> None:
    for name in dict.fromkeys(names):
        program.graph.edge(place, program.call_through(False, name), 1, "a template or a string names it")
        for variable in program.fields_by_name.get(name, ()):
            program.graph.expose(variable, place)


def _call_every_method(program: Program, place: Node, of: State) -> None:
    for named in program.named:
        needs = (program.state(named, of),)
        program.graph.edge(place, program.state(named, "handed"), place.line, needs=needs)


def _parses_input(code: str, file: File) -> bool:
    """Whether the program's user writes a template, as for a `--format` flag."""
    names = _PARSES_INPUT.findall(code)
    return any(not (name and re.search(rf"\b{name} +:?= [\"`]", file.code)) for name in names)


def _template_files(program: Program) -> Iterator[str]:
    """Those with a usual name, and those with a name or an ending that the rendering code mentions."""
    project = program.project
    renderers = [each.code for each in program.files if _RENDERS.search(each.code)]
    words = [each for code in renderers for each in strings_in(code) if " " not in each]
    words += " ".join(re.findall(r"(?m)^//go:embed (.*)", "\n".join(renderers))).split()
    endings = tuple({posixpath.splitext(each)[1] or "/" + posixpath.basename(each) for each in words})
    for path in project.files if renderers else ():
        is_prose = path.endswith(".md") and project.role(path) is not Role.PRODUCTION
        is_named = _TEMPLATE_FILE.search(path) or f"/{path}".endswith(endings)
        if is_named and not (is_prose or _NO_TEMPLATE.search(path)):
            with suppress(SourceError):
                yield project.read_text(path)
