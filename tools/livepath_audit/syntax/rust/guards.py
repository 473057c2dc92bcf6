"""What a guard is in Rust, and the edits that disable one.

Both reachability and `File.guards` ask this module, so they agree on what the guards are.
"""

import re
from collections.abc import Iterable

from livepath_audit.syntax.native.mutants import STILL_USED, Tree, Variant, edit
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

PANICS = frozenset({"panic", "bail", "unreachable", "unimplemented", "todo"})
CHECKS = re.compile(r"(?:debug_)?assert(?:_\w+)?|ensure\w*")
NEVER = "if false {{ {0} }}"
_REFUSAL = re.compile(
    rf"(?:return\s+)?(?:\w+::)*(?:Err\s*\(|(?:{'|'.join(sorted(PANICS))})!|exit\s*\((?!0\))|abort\s*\(|FAILURE\b"
    r"|ExitCode::from\([1-9])"
)
_PASSES_ERROR_ON = re.compile(r"Err\((\w+)\)\s*=>\s*(?:return )?Err\(\1[^;]{0,12}\),?")
_CHECKING_BODY = re.compile(r"(?s)\bif\b.{0,400}?(?:return\s+Err|panic!|bail!)|\bassert\w*!")
# Expressions whose value is that of their last part.
_PASS_ON = frozenset(
    {"try_expression", "await_expression", "unsafe_block", "block", "if_expression", "expression_statement"}
)
_DEFAULTS = ("Default::default()", "Ok(Default::default())")
_ABORT = "extern crate std as audit_std; audit_std::process::abort()"
_RETURNS = "Later code needs a value, so the mutant returns a default in place of the refusal."
_STOPS = "Later code needs a value, so the mutant stops at the guard."


def refuses(arm: Syntax | None) -> bool:
    """Whether the code ends in an error, a panic or an exit."""
    while arm and arm.type in ("block", "else_clause", "expression_statement") and (inner := parts(arm)):
        arm = inner[-1]
    return bool(arm and _REFUSAL.match((arm.text or b"")[:100].decode(errors="replace")))


def is_refusing_arm(arm: Syntax) -> bool:
    """Whether an arm of a `match` is a guard. One that only passes an error on is not."""
    return refuses(field(arm, "value")) and not _PASSES_ERROR_ON.fullmatch(text(arm))


def is_check_macro(name: str, definitions: Iterable[Syntax]) -> bool:
    """Whether a macro is named like an assertion, or one of the project's definitions of it refuses."""
    return bool(CHECKS.fullmatch(name)) or any(_CHECKING_BODY.search(text(each)) for each in definitions)


def value_source(expression: Syntax | None) -> Syntax | None:
    """The call, struct or name that gives an expression its value. Only these can make a scope guard."""
    while expression and expression.type in _PASS_ON:
        expression = field(expression, "consequence") or next(reversed(parts(expression)), None)
    is_source = expression and expression.type.endswith(
        ("call_expression", "struct_expression", "identifier")
    )
    return expression if is_source else None


def without_conditional(tree: Tree, conditional: Syntax, arm: Syntax) -> list[Variant]:
    test = field(conditional, "condition")
    if test is None or test.type in ("let_condition", "let_chain"):
        return [Variant([edit(tree, arm, "{{ if false {0} }}")]), *without_arm(tree, arm)]
    # The condition is still evaluated, because it often does the work whose failure it checks.
    is_first = arm == field(conditional, "consequence")
    return [Variant([edit(tree, test, "({0}) && false" if is_first else "({0}) || true")])]


def without_arm(tree: Tree, arm: Syntax, must_leave: bool = False) -> list[Variant]:
    """An arm that a pattern selects cannot be skipped, so it gives a default value or returns one."""
    values = [] if must_leave else [(each, "") for each in _DEFAULTS]
    values += [*((f"return {each}", _RETURNS) for each in reversed(_DEFAULTS)), (_ABORT, _STOPS)]
    kept = "{0}" if arm.type == "block" else "{{ {0} }}"
    layout = "{{ if false %s else {{ %s }} }}"
    return [
        Variant([edit(tree, arm, layout % (kept, value))], caveat, "trap" if value == _ABORT else "neutral")
        for value, caveat in values
    ]


def without_drop(tree: Tree, declaration: Syntax) -> list[Variant]:
    """For a local that may be a scope guard, but that later code needs."""
    layouts = {"value": "::core::mem::ManuallyDrop::new({0})", "type": "::core::mem::ManuallyDrop<{0}>"}
    edits = [
        edit(tree, node, layout) for name, layout in layouts.items() if (node := field(declaration, name))
    ]
    # Code that moves the object rejects the wrapper.
    stop = "({{ if true {{ " + _ABORT + " }} {0} }})"
    stopping = [edit(tree, node, stop) for node in [field(declaration, "value")] if node]
    return [Variant(edits, STILL_USED), Variant(stopping, _STOPS, "trap")]
