"""Reading names, declarators and parameter lists."""

import re
from dataclasses import dataclass

from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text, words

_WRAPPERS = frozenset({"reference", "parenthesized", "attributed", "variadic"})
_TEMPLATES = frozenset({"template_type", "template_function", "template_method"})
_SPECIFIERS = re.compile(
    r"\b(?:static|virtual|extern|explicit|const|constexpr|volatile|noreturn|_Noreturn|(?:con|de)structor)\b"
)
_SPECIFIER_KINDS = words(
    "storage_class_specifier type_qualifier virtual explicit_function_specifier attribute_declaration"
)


@dataclass(slots=True)
class Declarator:
    """What surrounds a declared name, as the `*` and the `[2]` do in `int *name[2]`."""

    name: Syntax | None = None
    pointers: int = 0
    is_reference: bool = False
    is_array: bool = False
    # The parameter list, if a function is declared.
    function: Syntax | None = None
    is_function_pointer: bool = False
    value: Syntax | None = None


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
    written = [text(child) for child in declaration.children if child.type in _SPECIFIER_KINDS]
    return set(_SPECIFIERS.findall(" ".join(written)))


def template_parameters(parameters: Syntax | None) -> list[str]:
    names = []
    for each in parts(parameters):
        if each.type == "template_template_parameter_declaration":
            each = parts(each)[-1]
        name = field(each, "name") or unwrap(field(each, "declarator")).name or part(each, "type_identifier")
        names.append(text(name))
    return names
