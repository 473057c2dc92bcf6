"""What functions and classes are called. Reports and `File.definitions` both ask here, so they agree.

A function that is the value of a constant, a property or an assignment has that name. So has one that a
wrapper is given on its way there, as in `const Page = memo(() => ...)`. A test is named after its title.
"""

import re
from typing import NamedTuple

from livepath_audit.syntax.javascript.grammar import (
    CLASSES,
    DECLARED_FUNCTIONS,
    FIELDS,
    FUNCTIONS,
    arguments_of,
    string_of,
    unwrapped,
    user_of,
)
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_MODIFIERS = r"(?:\.(?:only|skip|todo|each|for|concurrent|serial|parallel|fail\w*|fixme|skipIf|runIf))*"
_TEST = re.compile(rf"(?:t\.)?[xf]?(?:test|it|specify){_MODIFIERS}(?:[(`].*)?", re.DOTALL)
_SUITE = re.compile(rf"(?:test\.)?[xf]?(?:describe|suite|context){_MODIFIERS}(?:[(`].*)?", re.DOTALL)
# A call of one of these gives something that stands for the function that it is given.
_WRAPPER = re.compile(r"(?:React|_|lodash)\.\w+|(?!set[TI]|use(?:Memo|State|Ref|Selector)|require)[\w$]+")
_PROCEDURE = re.compile(r"query|mutation|subscription")
_EXPORTED = re.compile(r"^(?:(?:module\.)?exports|this|window|globalThis)\.|\.prototype\b")


class Naming(NamedTuple):
    name: str
    # Where the name is written, and the whole declaration, property or test.
    at: Syntax
    whole: Syntax
    is_test: bool = False


def key_of(key: Syntax | None) -> str | None:
    """The name of a property, as in `Symbol.iterator` for a well-known symbol. None if it is computed."""
    if key is None:
        return None
    if key.type == "computed_property_name":
        inner = parts(key)[0] if parts(key) else None
        return text(inner) if re.fullmatch(r"Symbol\.\w+", text(inner)) else string_of(inner)
    return string_of(key) if key.type == "string" else text(key)


def member_key(member: Syntax) -> Syntax | None:
    return field(member, "name") or field(member, "key") or field(member, "property")


def _identifier(name: str) -> str:
    """A title or a key as one part of a dotted name."""
    return re.sub(r"[^\w$#]+", "_", name[:200]).strip("_") if re.search(r"[^\w$#]", name) else name


def naming(node: Syntax) -> Naming | None:
    """For a function, a class or an object literal. None if it is anonymous."""
    if node.type == "method_definition" and (key := member_key(node)):
        return Naming(_identifier(text(key)) or "_", key, node)
    own = field(node, "name")
    if own and (node.type in DECLARED_FUNCTIONS or node.type.endswith("class_declaration")):
        return Naming(text(own), own, _with_export(node))
    bound = _bound(node)
    if own and not (bound and bound.name != "default"):
        return Naming(text(own), own, bound.whole if bound else node)
    return bound


def _bound(node: Syntax) -> Naming | None:
    user = user_of(node)
    if user.type == "arguments" and (call := user.parent) and node.type != "object":
        return _as_argument(node, call)
    if user.type == "variable_declarator" and (name := field(user, "name")) and name.type == "identifier":
        is_alone = user.parent is not None and len(parts(user.parent)) == 1
        return Naming(text(name), name, _with_export(user.parent) if is_alone and user.parent else user)
    if user.type in ("pair", *FIELDS) and (key := member_key(user)):
        return Naming(_identifier(text(key)) or "_", key, user)
    if user.type == "assignment_expression" and (target := field(user, "left")):
        dotted = _EXPORTED.sub("", text(target))
        if re.fullmatch(r"[\w$#]+(?:\.[\w$#]+)*", dotted):
            whole = user.parent if user.parent and user.parent.type == "expression_statement" else user
            return Naming("default" if dotted == "module.exports" else dotted, target, whole)
    return Naming("default", user, user) if user.type == "export_statement" else None


def _as_argument(function: Syntax, call: Syntax) -> Naming | None:
    callee, arguments = field(call, "function"), arguments_of(call)
    if callee is None or function.type in CLASSES:
        return None
    name, first = text(callee)[:300], unwrapped(arguments[0])
    if first != function and _TEST.fullmatch(name):
        whole = call.parent if call.parent and call.parent.type == "expression_statement" else call
        return Naming(_identifier(text(first)) or "test", call, whole, is_test=True)
    is_wrapped = _WRAPPER.fullmatch(name) or _PROCEDURE.fullmatch(text(field(callee, "property")))
    outer = _bound(call) if first == function and is_wrapped else None
    is_local = outer and outer.whole.parent and outer.whole.parent.type == "statement_block"
    return None if is_local and not name.endswith("useCallback") else outer


def _with_export(declaration: Syntax) -> Syntax:
    parent = declaration.parent
    return parent if parent and parent.type == "export_statement" else declaration


def suite_call(function: Syntax) -> Syntax | None:
    """The `describe(...)` that a function is the body of."""
    call = function.parent.parent if function.parent and function.parent.type == "arguments" else None
    return call if call and _SUITE.fullmatch(text(field(call, "function"))[:300]) else None


def scope_of(node: Syntax) -> str:
    """The names of the definitions around a node, each with a dot after it."""
    names, outer = [], node.parent
    while outer is not None:
        kind = outer.type
        if kind in FUNCTIONS or kind in CLASSES or kind == "object":
            if (found := naming(outer)) and not (found.name == "default" and kind == "object"):
                names.append(found.name)
            elif kind in FUNCTIONS and (suite := suite_call(outer)):
                names.append(_identifier(text(arguments_of(suite)[0])) or "suite")
        elif kind == "internal_module":
            names.append(text(field(outer, "name")))
        outer = outer.parent
    # What a constructor assigns to `this` belongs to the class.
    return "".join(f"{each}." for each in reversed(names) if each != "constructor")


def module_name(path: str) -> str:
    return path.rpartition(".")[0].replace("/", ".").strip(".")
