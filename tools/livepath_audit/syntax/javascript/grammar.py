"""The tree-sitter parsers for JavaScript and TypeScript, and the names of their nodes."""

import re
from functools import cache

import tree_sitter
import tree_sitter_javascript
import tree_sitter_typescript

from livepath_audit.syntax.native.nodes import Syntax, field, parts, read_source, refuse_deep_nesting, text

COMMENTS_AND_STRINGS = (
    r"(?P<comment>(?<![\\:])//[^\n]*|(?<![\\\w])/\*.*?(?:\*/|\Z))"
    r"""|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\.)*+`"""
    r"|(?<=[(,=:]) ?/(?![/*>])(?:[^/\\\n\[]|\\.|\[(?:[^]\\\n]|\\.){0,200}+\]){1,500}+/"
)
COMPONENTS = (".vue", ".svelte", ".astro")
# Pages and their templates. They are not audited, but they can load and call what is.
PAGES = (
    *(
        ".html",
        ".htm",
        ".ejs",
        ".hbs",
        ".handlebars",
        ".njk",
        ".pug",
        ".jade",
        ".liquid",
        ".mustache",
        ".twig",
    ),
    *(".jinja", ".jinja2", ".j2", ".erb", ".php", ".tmpl", ".gohtml", ".templ", ".cshtml", ".mdx"),
)
TYPESCRIPT = (".ts", ".tsx", ".mts", ".cts")
NAME = re.compile(r"(?<![\w$])(?:[^\W\d]|\$)[\w$]*+")
DECLARED_FUNCTIONS = ("function_declaration", "generator_function_declaration")
INLINE_FUNCTIONS = ("arrow_function", "function_expression", "generator_function")
FUNCTIONS = frozenset({*DECLARED_FUNCTIONS, *INLINE_FUNCTIONS, "method_definition"})
CLASSES = ("class_declaration", "abstract_class_declaration", "class")
FIELDS = ("field_definition", "public_field_definition")
DECLARATIONS = ("lexical_declaration", "variable_declaration", "using_declaration")
# These have the value of their operand.
TRANSPARENT = frozenset(
    {"parenthesized_expression", "as_expression", "satisfies_expression", "non_null_expression"}
    | {"type_assertion", "instantiation_expression"}
)
_NOT_CODE = re.compile(COMMENTS_AND_STRINGS, re.DOTALL)
_SCRIPT = re.compile(
    rb"""(?is)<!--.*?(?:-->|\Z)|<script\b((?:[^>"']|"[^"]*"|'[^']*')*+)(?<!/)>(.*?)(?:</script\s*>|\Z)"""
)
_FRONT_MATTER = re.compile(rb"(?s)\s*---\n(.*?)(?m:^---)")
# The TypeScript grammar predates these forms. They hold no code, so they can be blanked.
_NEWER_SYNTAX = re.compile(
    rb"(?m)(?<=^export )type(?= \*)|(?<=[\"'] )(?:with|assert) \{ ?type: ?[\"']\w+[\"'] ?\}"
    rb"|<typeof import\([\"'][^\n\"']*[\"']\)>(?=\()"
)


@cache
def _parser(dialect: str) -> tree_sitter.Parser:
    grammars = {
        "js": tree_sitter_javascript.language,
        "ts": tree_sitter_typescript.language_typescript,
        "tsx": tree_sitter_typescript.language_tsx,
    }
    return tree_sitter.Parser(tree_sitter.Language(grammars[dialect]()))


def checked_source(data: bytes) -> str:
    """A file's text. Raises SourceError for what is not worth parsing."""
    code = read_source(data)
    if code.count("(") + code.count("{") + code.count("[") > 1000:
        refuse_deep_nesting(bare(code))
    return code


def bare(code: str) -> str:
    """Without comments and strings."""
    return _NOT_CODE.sub(" ", code)


def parse_code(path: str, code: str) -> Syntax:
    """The tree of a file. That of a component holds its scripts, at their offsets in the file."""
    source, suffix = code.encode(errors="replace"), path[path.rfind(".") :].lower()
    if suffix in (*COMPONENTS, *PAGES):
        source = _blanked(source, script_ranges(source))
    source = _NEWER_SYNTAX.sub(lambda found: b" " * len(found[0]), source)
    # JavaScript may carry Flow's annotations, and a component's script may be in any dialect.
    dialects = ("tsx",) if suffix == ".tsx" else ("ts",) if suffix in TYPESCRIPT else ("js", "ts", "tsx")
    roots = []
    for dialect in dialects:
        roots.append(_parser(dialect).parse(source).root_node)
        if not roots[-1].has_error:
            return roots[-1]
    return min(roots, key=_error_bytes)


def _error_bytes(node: Syntax) -> int:
    if node.is_error:
        return node.end_byte - node.start_byte
    return sum(_error_bytes(each) for each in node.children if each.has_error)


def script_ranges(markup: bytes) -> list[tuple[int, int]]:
    """Where the code of a component or a page stands."""
    front = _FRONT_MATTER.match(markup)
    tags = _SCRIPT.finditer(markup, front.end() if front else 0)
    scripts = [each.span(2) for each in tags if each[2] and b"json" not in each[1]]
    return [front.span(1), *scripts] if front else scripts


def _blanked(source: bytes, kept: list[tuple[int, int]]) -> bytes:
    blank = bytearray(re.sub(rb"[^\n]", b" ", source))
    for start, end in kept:
        blank[start:end] = source[start:end]
    return bytes(blank)


def unwrapped(node: Syntax | None) -> Syntax | None:
    """Without the brackets and casts around it."""
    while node is not None and node.type in TRANSPARENT and (inner := parts(node)):
        node = inner[-1] if node.type == "type_assertion" else inner[0]
    return node


def user_of(node: Syntax) -> Syntax:
    """What uses the value of an expression: its parent, past brackets and casts."""
    parent = node.parent or node
    while parent.type in TRANSPARENT and parent.parent:
        parent = parent.parent
    return parent


def string_of(node: Syntax | None) -> str | None:
    """The content of a string literal as it is written, or None for anything else."""
    if node is None or node.type not in ("string", "template_string"):
        return None
    return None if any(each.type == "template_substitution" for each in node.children) else text(node)[1:-1]


def arguments_of(call: Syntax) -> list[Syntax]:
    return parts(field(call, "arguments"))


def parameters_of(function: Syntax) -> list[Syntax]:
    """Without TypeScript's `this`, which only states a type."""
    single = field(function, "parameter")
    listed = [single] if single else parts(field(function, "parameters"))
    return [each for each in listed if text(field(each, "pattern")) != "this"]


def parameter_name(parameter: Syntax) -> str:
    return text(field(parameter, "pattern") or field(parameter, "left") or parameter)


def decorators_of(node: Syntax) -> list[Syntax]:
    """In source order. Those of a TypeScript method stand beside it, and those of a class before `export`."""
    found = [each for each in node.children if each.type == "decorator"]
    before = node.prev_named_sibling
    while before and (before.is_extra or before.type == "decorator"):
        found[:0] = [] if before.is_extra else [before]
        before = before.prev_named_sibling
    return found
