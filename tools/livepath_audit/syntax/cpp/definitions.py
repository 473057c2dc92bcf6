"""The names that a file's declarations define, and the functions of a whole project by name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from livepath_audit.syntax.cpp.declarations import RECORDS, UNNAMED, Declaration, read_declarations
from livepath_audit.syntax.cpp.preprocessor import Preprocessor
from livepath_audit.syntax.cpp.repair import BLOCK, USE, block_name
from livepath_audit.syntax.model import DefinitionKind
from livepath_audit.syntax.native.file import LAMBDA
from livepath_audit.syntax.native.nodes import Syntax, descendants, field, part

# A name before a bracket, after what could be a type. It finds some calls too, which only costs a parse.
_DECLARED = re.compile(r"(?:\b(?!else\b|return\b)\w++|[*&>):])\s*+(?=(\w++)\s*+\()")
_KINDS: dict[str, DefinitionKind] = {
    "namespace": "namespace",
    "record": "type",
    "alias": "type",
    "concept": "type",
    "enumerator": "field",
    "variable": "variable",
    "function": "function",
}


class Defined(NamedTuple):
    path: tuple[str, ...]
    kind: DefinitionKind
    syntax: Syntax
    has_body: bool = True


def defined_by(
    declarations: Iterable[Declaration],
    with_prototypes: bool,
    scope: tuple[str, ...] = (),
    namespace: tuple[str, ...] = (),
) -> Iterator[Defined]:
    """`scope` is the path to these declarations, and `namespace` its start, before any class or function."""
    for each in declarations:
        if each.kind not in _KINDS:
            if each.kind == "unparsed":
                yield from _inside(each.syntax, scope, namespace)
            continue
        own = [name for name in each.path if name not in ("", UNNAMED, USE)]
        if own and own[-1].startswith(BLOCK):
            own = block_name(own[-1])
        elif each.kind == "namespace" and part(each.syntax, "inline"):
            own = []
        path = (*(namespace if each.around.is_friend else scope), *own)
        is_prototype = each.kind == "function" and each.syntax.type != "function_definition"
        if own and (with_prototypes or scope != namespace or not is_prototype):
            whole = each.syntax
            while whole.parent and whole.parent.type == "template_declaration":
                whole = whole.parent
            is_field = each.kind == "variable" and each.syntax.type == "field_declaration"
            yield Defined(path, "field" if is_field else _KINDS[each.kind], whole, not is_prototype)
        yield from defined_by(
            each.members, with_prototypes, path, path if each.kind == "namespace" else namespace
        )
        if code := each.syntax if each.kind == "function" else each.declarator.value:
            yield from _inside(code, path, namespace)


def _inside(code: Syntax, scope: tuple[str, ...], namespace: tuple[str, ...]) -> Iterator[Defined]:
    """The lambdas and local classes in a body or an initialiser."""
    for found in descendants(code, ("lambda_expression", *RECORDS)):
        if found.type in RECORDS:
            yield from defined_by(read_declarations(found), True, scope, namespace)
        elif body := field(found, "body"):
            yield Defined((*scope, LAMBDA), "function", found)
            yield from _inside(body, scope, namespace)


class FunctionIndex:
    """Finds a project's functions by their last name, and parses only the files that may hold one."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        self.preprocessor = preprocessor
        self._by_file: dict[str, dict[str, list[Declaration]]] = {}
        self._by_name: dict[str, list[Declaration]] = {}

    def named(self, name: str) -> list[Declaration]:
        """A prototype that says `noreturn` speaks for its definitions. Any other gives way to them."""
        if name not in self._by_name:
            found = [each for path in self._paths[name] for each in self._functions_in(path)[name]]
            marked = [each for each in found if each.specifiers & {"noreturn", "_Noreturn"}]
            self._by_name[name] = marked or [each for each in found if each.body] or found
        return self._by_name[name]

    @cached_property
    def _paths(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for path, unit in self.preprocessor.units.items():
            for name in set(_DECLARED.findall(unit.code)):
                paths[name].append(path)
        return paths

    def _functions_in(self, path: str) -> dict[str, list[Declaration]]:
        if path not in self._by_file:
            functions = self._by_file[path] = defaultdict(list)
            declarations = read_declarations(self.preprocessor.parse(path).root)
            for each in declarations:
                declarations += each.members
                if each.kind == "function":
                    functions[each.path[-1]].append(each)
        return self._by_file[path]
