"""Deleting calls and disabling guards in C, C++, CUDA and Rust, with tree-sitter.

Deleted code stays in the mutant behind a false condition, so that nothing becomes unused and a build
with warnings as errors still passes.
"""

import re
from collections.abc import Sequence

from tree_sitter import Node

from livepath_audit.errors import UsageError
from livepath_audit.mutation.edits.choosing import Place, choose_calls
from livepath_audit.mutation.edits.source import Source, language_of, text_of, walk
from livepath_audit.mutation.model import DeleteCall, DisableGuard, Mutant

Piece = tuple[int, int, str]

# What a deleted call's value may become. Without types, only a build can tell which one fits.
_VALUES = {
    "c": ["(0 ? ({call}) : (__typeof__({call})){{0}})"],
    "cpp": ["(false ? ({call}) : decltype({call})())", "(false ? ({call}) : *new (__typeof__({call}))())"],
    "rust": [
        "(if false {{ {call} }} else {{ Default::default() }})",
        "(if false {{ {call} }} else {{ Ok(Default::default()) }})",
    ],
}
_TRAPS = {"rust": "({{ if true {{ panic!() }} {call} }})", "c": "(__builtin_trap(), {call})"}
_TRAP_CAVEAT = (
    "The call's value has no default, so the mutant stops there; red shows only that a test reaches it."
)
_LEAVES = re.compile(
    r"\b(return|throw|goto|break|continue|abort|exit|_Exit|terminate|Err)\b|\b(panic|bail|unreachable)!"
    r"|(?i:fatal|fail|die|abort|error)\w*\s*\("
)


def delete_call(source: Source, change: DeleteCall) -> list[Mutant]:
    lines = source.lines_of(change.site)
    found = (node for span in lines for node in walk(source.tree, span))
    calls = [(node, place) for node in found if (place := _as_call(node))]
    return _without_calls(source, choose_calls(change, calls, lines))


def disable_guard(source: Source, change: DisableGuard) -> list[Mutant]:
    is_rust = language_of(source.path) == "rust"
    found = (node for span in source.lines_of(change.site) for node in walk(source.tree, span))
    guards = [(node, piece) for node in found if (piece := _without_guard(node, is_rust))]
    if (line := change.site.line) is not None:
        refusals = [each for each in guards if each[0].type.startswith("if_") and line in _extent(each[0])]
        starting = [each for each in guards if each[0].start_point.row + 1 == line]
        guards = (
            [each for each in starting if each in refusals][:1]
            or refusals[-1:]
            or starting[:1]
            or guards[-1:]
        )
    elif change.text:
        holding = [
            each for each in guards if change.text in "".join(source.lines[n - 1] for n in _extent(each[0]))
        ]
        guards = [each for each in holding if each[0].type.startswith("if_")] or holding
    else:
        guards = [each for each in guards if each[0].type.startswith("if_")]
    if not guards:
        raise UsageError(f"{change.site}: no guard" + (f" that holds {change.text!r}" if change.text else ""))
    return [Mutant((source.spliced([piece for _, piece in guards]),))]


def _as_call(node: Node) -> Place | None:
    callee = None
    if node.type in ("call_expression", "macro_invocation"):
        callee = node.child_by_field_name("function") or node.child_by_field_name("macro")
    elif node.type == "identifier" and node.parent and node.parent.type == "token_tree":
        # A macro's arguments are only tokens, so a call there is a name before a bracket.
        callee = node if text_of(node.next_sibling).startswith("(") else None
    elif _is_scope_object(node) and node.type == "declaration":
        callee = node.child_by_field_name("type")
    if callee is None or re.match(r"(static|const|dynamic|reinterpret)_cast\b", text_of(callee)):
        return None
    return Place(
        text_of(callee), callee.end_point.row + 1, range(node.start_point.row + 1, node.end_point.row + 2)
    )


def _without_calls(source: Source, calls: Sequence[Node]) -> list[Mutant]:
    is_rust = language_of(source.path) == "rust"
    family = "rust" if is_rust else "c" if source.path.lower().endswith(".c") else "cpp"
    statements = [piece for call in calls if (piece := _without_statement(call, is_rust))]
    used = [call for call in calls if not _without_statement(call, is_rust)]
    if not used:
        return [Mutant((source.spliced(statements),))]

    def mutant(templates: Sequence[str], caveat: str = "") -> Mutant:
        pieces = []
        for call, template in zip(used, templates, strict=True):
            start, end = _call_bytes(call)
            pieces.append((start, end, template.format(call=source.utf8[start:end].decode())))
        return Mutant((source.spliced(statements + pieces),), caveat)

    # A header may be C, so C's spelling is tried after C++'s.
    values = _VALUES[family] + (_VALUES["c"] if source.path.lower().endswith(".h") else [])
    mutants = [mutant([template] * len(used)) for template in values]
    inputs = [_inputs(call) for call in used]
    if all(inputs):
        # `x = clamp(x)` is best left as x. Otherwise the first input may at least have the right type.
        kept = [
            next((each for each in own if each == _assigned_to(call)), None)
            for call, own in zip(used, inputs, strict=True)
        ]
        names = [
            (name or own[0]).replace("{", "{{").replace("}", "}}")
            for name, own in zip(kept, inputs, strict=True)
        ]
        layout = "(if false {{{{ {{call}} }}}} else {{{{ {} }}}})" if is_rust else "(0 ? ({{call}}) : ({}))"
        mutants.insert(0 if all(kept) else len(mutants), mutant([layout.format(name) for name in names]))
    return [*mutants, mutant([_TRAPS["rust" if is_rust else "c"]] * len(used), _TRAP_CAVEAT)]


def _call_bytes(call: Node) -> tuple[int, int]:
    if call.type == "identifier" and call.next_sibling:
        first = call
        while (joint := first.prev_sibling) and text_of(joint) in ("::", ".") and joint.prev_sibling:
            first = joint.prev_sibling
            if first.type == "token_tree" and first.prev_sibling and first.prev_sibling.type == "identifier":
                first = first.prev_sibling
        return first.start_byte, call.next_sibling.end_byte
    whole = call.parent if call.parent and call.parent.type == "await_expression" else call
    return whole.start_byte, whole.end_byte


def _inputs(call: Node) -> list[str]:
    arguments, callee = call.child_by_field_name("arguments"), call.child_by_field_name("function")
    inputs = [text_of(each) for each in arguments.named_children if not each.is_extra] if arguments else []
    if callee and callee.type == "field_expression":
        inputs.append(text_of(callee.child_by_field_name("value") or callee.child_by_field_name("argument")))
    return inputs


def _assigned_to(call: Node) -> str:
    parent = call.parent
    return (
        text_of(parent.child_by_field_name("left") or parent.child_by_field_name("pattern")) if parent else ""
    )


def _without_statement(call: Node, is_rust: bool) -> Piece | None:
    """The edit for a call whose value nothing uses."""
    node = call
    while node.parent and node.parent.type in ("try_expression", "await_expression"):
        node = node.parent
    statement = node if node.type == "declaration" else node.parent
    if statement and (statement.type == "expression_statement" or _is_scope_object(statement)):
        return _never(statement, is_rust)
    return None


def _never(statement: Node, is_rust: bool) -> Piece:
    layout = "if false {{ {} }}" if is_rust else "{{ if (0) {{ {} }} }}"
    return statement.start_byte, statement.end_byte, layout.format(text_of(statement))


def _is_scope_object(node: Node) -> bool:
    """A local that exists for its constructor and destructor: nothing after it uses its name."""
    if node.type not in ("declaration", "let_declaration") or not node.parent:
        return False
    if node.parent.type not in ("compound_statement", "block"):
        return False
    declared = text_of(node.child_by_field_name("declarator") or node.child_by_field_name("pattern"))
    name = re.search(r"\b(?!mut\b)\w+", declared)
    later = (node.parent.text or b"")[node.end_byte - node.parent.start_byte :].decode()
    return name is not None and (name[0] == "_" or not re.search(rf"\b{name[0]}\b", later))


def _without_guard(node: Node, is_rust: bool) -> Piece | None:
    if node.type in ("if_statement", "if_expression"):
        return _without_refusal(node, is_rust)
    inner = node.named_children[0] if node.type == "expression_statement" and node.named_children else None
    is_check = inner is not None and inner.type in ("call_expression", "macro_invocation", "try_expression")
    return (
        _never(node, is_rust)
        if is_check or node.type == "throw_statement" or _is_scope_object(node)
        else None
    )


def _refusing_arm(node: Node) -> Node | None:
    """The arm of an `if` whose last statement leaves."""
    consequence, alternative = (
        node.child_by_field_name("consequence"),
        node.child_by_field_name("alternative"),
    )
    for arm in (consequence, alternative.named_children[-1] if alternative else None):
        is_block = arm is not None and arm.type in ("compound_statement", "block")
        statements = [each for each in arm.named_children if not each.is_extra] if arm and is_block else [arm]
        last = text_of(statements[-1]) if statements else ""
        if not re.match(r"(if|for|while|switch|match|loop|do)\b", last) and _LEAVES.search(last):
            return arm
    return None


def _extent(guard: Node) -> range:
    last = _refusing_arm(guard) or guard
    return range(guard.start_point.row + 1, last.end_point.row + 2)


def _without_refusal(node: Node, is_rust: bool) -> Piece | None:
    arm, condition = _refusing_arm(node), node.child_by_field_name("condition")
    if arm is None or condition is None:
        return None
    test = condition if is_rust else condition.child_by_field_name("value")
    if test is None or test.type in ("declaration", "let_condition", "let_chain"):
        return (
            _never(arm, False)
            if not is_rust
            else (arm.start_byte, arm.end_byte, f"{{ if false {text_of(arm)} }}")
        )
    # The condition is still evaluated, because it often does the work whose failure it checks.
    refuses_if_true = arm == node.child_by_field_name("consequence")
    verdicts = ("&& false", "|| true") if is_rust else ("&& 0", "|| 1")
    return test.start_byte, test.end_byte, f"({text_of(test)}) {verdicts[not refuses_if_true]}"
