"""How a deleted call is written in Rust."""

import re

from livepath_audit.syntax.native.mutants import Templates
from livepath_audit.syntax.native.nodes import Syntax, field, text
from livepath_audit.syntax.rewrites import KEEP

_DEFAULT = "Default::default()"
# Elsewhere, brackets would be a warning, which a crate may deny.
_NEEDS_BRACKETS = re.compile(
    r"(?:binary|unary|field|try|type_cast|index|range|await|call)_expression|token_tree"
)
_DEMANDS_A_VALUE = re.compile(r"unwrap|expect|ok_or(?:_else)?|(?:with_)?context|map_err")


class RustTemplates(Templates):
    never = "false"
    statement = f"if {KEEP} {{{{ {{0}} }}}}"
    trap = "({{ if true {{ panic!() }} {0} }})"

    def choice(self, call: Syntax) -> str:
        parent = _user(call)
        code = f"if {KEEP} {{{{ {{0}} }}}} else {{{{ {{value}} }}}}"
        is_enclosed = parent and (_NEEDS_BRACKETS.fullmatch(parent.type) or _is_let_else(parent))
        return f"({code})" if is_enclosed else code

    def passed(self, call: Syntax, code: str, value: str) -> list[str]:
        owned = f"{value.removeprefix('&mut ').removeprefix('&')}.to_owned()"
        values = [value] if value == "true" or not re.fullmatch(r"&?[\w. ]+", value) else [value, owned]
        return [f"Ok({each})" for each in values] if _is_unwrapped(call) else values

    def defaults(self, call: Syntax, code: str) -> list[str]:
        # The default of an Option is None, which would refuse everyone where a value is demanded.
        return (
            [f"Ok({_DEFAULT})", f"Some({_DEFAULT})"] if _is_unwrapped(call) else [_DEFAULT, f"Ok({_DEFAULT})"]
        )

    def ones(self, code: str) -> list[str]:
        return ["1 as _"]


def _user(call: Syntax) -> Syntax | None:
    return call.parent.parent if call.parent and call.parent.type == "await_expression" else call.parent


def _is_let_else(node: Syntax) -> bool:
    return node.type == "let_declaration" and field(node, "alternative") is not None


def _is_unwrapped(call: Syntax) -> bool:
    parent = _user(call)
    if parent is None:
        return False
    is_method = parent.type == "field_expression" and _DEMANDS_A_VALUE.fullmatch(text(field(parent, "field")))
    return parent.type == "try_expression" or _is_let_else(parent) or bool(is_method)
