"""Reading names, declarators and parameter lists."""

import re

from livepath_audit.analysis.cpp.model import Context, Declarator, Declared, Parameter
from livepath_audit.analysis.native.syntax import Syntax, field, part, parts, text

_WRAPPERS = frozenset({"reference", "parenthesized", "attributed", "variadic"})
_TEMPLATES = frozenset({"template_type", "template_function", "template_method"})
_SPECIFIERS = re.compile(
    r"\b(?:static|virtual|extern|explicit|const|constexpr|volatile|noreturn|_Noreturn|(?:con|de)structor)\b"
)
_SPECIFIER_KINDS = frozenset(
    {
        "storage_class_specifier",
        "type_qualifier",
        "virtual",
        "explicit_function_specifier",
        "attribute_declaration",
    }
)


def unwrap(syntax: Syntax | None) -> Declarator:
    found = Declarator()
    while syntax is not None:
        kind = syntax.type.removeprefix("abstract_").removesuffix("_declarator")
        inner = field(syntax, "declarator")
        if kind == "init":
            found.value = field(syntax, "value")
        elif kind == "function":
            found.function = field(syntax, "parameters")
        elif kind in ("pointer", "array", "pointer_type"):
            found.is_function_pointer |= found.function is not None
            found.function = None
            found.is_array |= kind == "array"
            found.pointers += 1
        elif kind in _WRAPPERS:
            found.is_reference |= kind == "reference"
            inner = next(
                (each for each in parts(syntax) if not each.type.startswith(("ms_", "attribute"))), None
            )
        else:
            found.name = syntax
            if (last := last_name(syntax)).type == "operator_cast":
                found.function = unwrap(field(last, "declarator")).function
            break
        syntax = inner
    return found


def last_name(syntax: Syntax) -> Syntax:
    while syntax.type == "qualified_identifier" and (inner := field(syntax, "name")):
        syntax = inner
    return syntax


def segments(syntax: Syntax) -> tuple[list[str], list[Syntax]]:
    """The names in `a::b<T>::c`, and its template argument lists. A leading `::` gives an empty name."""
    kind = syntax.type
    if kind == "qualified_identifier":
        scope, name = field(syntax, "scope"), field(syntax, "name")
        left, right = segments(scope) if scope else ([""], []), segments(name) if name else (["?"], [])
        return left[0] + right[0], left[1] + right[1]
    if kind in _TEMPLATES:
        arguments = field(syntax, "arguments")
        return [text(field(syntax, "name"))], [arguments] if arguments else []
    if kind in ("dependent_name", "dependent_type") and (inner := parts(syntax)):
        return segments(inner[0])
    if kind == "operator_cast":
        return ["operator " + " ".join(text(field(syntax, "type")).split())], []
    if kind == "operator_name":
        return [re.sub(r"(?<!operator)\s+|\s+(?!\w)", "", text(syntax))], []
    if kind == "nested_namespace_specifier":
        return [name.split()[-1] for name in text(syntax).split("::") if name.strip()], []
    return [text(syntax).replace(" ", "") if kind == "destructor_name" else text(syntax)], []


def specifiers(declaration: Syntax) -> set[str]:
    words = [text(child) for child in declaration.children if child.type in _SPECIFIER_KINDS]
    return set(_SPECIFIERS.findall(" ".join(words)))


def template_parameters(parameters: Syntax | None) -> list[str]:
    names = []
    for each in parts(parameters):
        if each.type == "template_template_parameter_declaration":
            each = parts(each)[-1]
        name = field(each, "name") or unwrap(field(each, "declarator")).name or part(each, "type_identifier")
        names.append(text(name))
    return names


def signature(parameters: Syntax | None, context: Context) -> tuple[list[Parameter], bool]:
    """The parameters in a list, and whether more arguments may follow them."""
    found, is_variadic = [], part(parameters, "...") is not None
    for each in parts(parameters):
        declarator, kind = unwrap(field(each, "declarator")), text(field(each, "type"))
        if each.type == "variadic_parameter_declaration":
            is_variadic = True
        elif kind != "void" or field(each, "declarator"):
            default = field(each, "default_value")
            is_output = declarator.is_reference and "const" not in specifiers(each)
            spelling = "".join(kind.rpartition("::")[2].split()) + "*" * declarator.pointers + "&" * is_output
            found.append(
                Parameter(each, declarator, spelling, default and Declared(default, context), is_output)
            )
    return found, is_variadic
