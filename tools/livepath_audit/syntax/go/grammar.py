"""The tree-sitter parser for Go, and what declarations are called."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter
import tree_sitter_go

from livepath_audit.syntax.native.nodes import (
    Syntax,
    descendants,
    field,
    first_part,
    part,
    parts,
    read_source,
    refuse_deep_nesting,
    text,
)

COMMENTS_AND_STRINGS = (
    r"""(?P<comment>//(?!go:|export )[^\n]*|/\*.*?(?:\*/|\Z))|//[^\n]*|"(?:[^"\\\n]|\\.)*+"|`[^`]*+`?"""
    r"|'(?:[^'\\\n]|\\.)*+'"
)
DECLARED = ("function_declaration", "method_declaration")
FUNCTIONS = (*DECLARED, "func_literal")
CASES = ("expression_case", "type_case", "default_case", "communication_case")
TEST = re.compile(r"(?:Test|Fuzz)(?![a-z]|Main$)\w*")
_NOT_CODE = re.compile(COMMENTS_AND_STRINGS, re.DOTALL)


@cache
def _parser() -> tree_sitter.Parser:
    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_go.language()))


def bare(code: str) -> str:
    """Without comments and strings."""
    return _NOT_CODE.sub(" ", code)


def strings_in(code: str) -> list[str]:
    """What the string literals hold."""
    return [each[0][1:-1] for each in _NOT_CODE.finditer(code) if each[0][0] in '"`']


def checked_source(data: bytes) -> str:
    """A file's text. Raises SourceError for what is not worth parsing."""
    code = read_source(data)
    refuse_deep_nesting(bare(code))
    return code


def parse_code(code: str) -> Syntax:
    return _parser().parse(f"{code}\n".encode(errors="replace")).root_node


def package_name(root: Syntax) -> str:
    return text(first_part(part(root, "package_clause")))


def imports_in(root: Syntax) -> Iterator[tuple[str, str, Syntax]]:
    """Each import's alias, which may be empty, its path, and its node."""
    for declaration in (each for each in parts(root) if each.type == "import_declaration"):
        for spec in descendants(declaration, ("import_spec",)):
            yield text(field(spec, "name")), text(field(spec, "path"))[1:-1], spec


def usual_name(import_path: str) -> str:
    """The name that a package has by convention: `yaml` for `gopkg.in/yaml.v3`."""
    last = re.sub(r"[/.]v\d+$", "", import_path).rpartition("/")[2]
    return re.sub(r"^go[-.]|[-.]go$", "", last).replace("-", "")


def listed(parameters: Syntax | None) -> list[tuple[Syntax | None, Syntax | None]]:
    """The name and the type of each parameter or result."""
    if parameters is None or parameters.type != "parameter_list":
        return [(None, parameters)] if parameters else []
    found: list[tuple[Syntax | None, Syntax | None]] = []
    for each in parts(parameters):
        found += [(name, field(each, "type")) for name in names_of(each)] or [(None, field(each, "type"))]
    return found


def names_of(declaration: Syntax) -> list[Syntax]:
    return [each for each in declaration.children_by_field_name("name") if each.is_named]


def receiver_name(function: Syntax) -> str:
    """The type that a method belongs to, and otherwise nothing."""
    declared = text(field(first_part(field(function, "receiver")), "type"))
    return declared.partition("[")[0].strip("*() ")


def own_name(function: Syntax) -> tuple[str, Syntax] | None:
    """`Till.Ring`, and where it is written. A literal is named only by a package's variable."""
    if name := field(function, "name"):
        return ".".join(filter(None, (receiver_name(function), text(name)))), name
    spec = function.parent.parent if function.parent else None
    if spec is None or spec.type != "var_spec" or len(names := names_of(spec)) != 1 or enclosing(spec):
        return None
    return None if text(names[0]) == "_" else (text(names[0]), names[0])


def enclosing(node: Syntax) -> Syntax | None:
    """The outermost function around a node."""
    found, outer = None, node.parent
    while outer is not None:
        found, outer = outer if outer.type in FUNCTIONS else found, outer.parent
    return found


def callee_of(node: Syntax) -> Syntax | None:
    """The grammar takes `parse[int](text)` and `handlers[name](request)` for conversions."""
    written = field(node, "type") if node.type == "type_conversion_expression" else None
    return written if written and written.type == "generic_type" else field(node, "function")


def string_of(node: Syntax | None) -> str | None:
    return text(node)[1:-1] if node and node.type.endswith("string_literal") else None
