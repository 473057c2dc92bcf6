"""What a guard is in Go. Both reachability and `File.guards` ask this module, so they agree.

`if err != nil { return err }` passes on a refusal that was made elsewhere, so it is no guard of its own.
"""

import re

from livepath_audit.syntax.go.grammar import FUNCTIONS
from livepath_audit.syntax.native.nodes import Syntax, arms_of, field, first_part, parts, statements, text

_ENDS = re.compile(
    r"panic\(|(?:[\w.()]+\.)?(?i:fatal|panic|die)(?:f|ln|w)?\(|os\.Exit\((?!0\))|\w+\.Fatal\(\)\."
)
_ERROR_VALUE = re.compile(
    r"(?!.*\.(?:Err|Error)\(\)$|errors\.(?:Is|As)\()"
    r"(?:&?(?:\w+\.)*(?:[Ee]rr[A-Z]\w*|\w*(?:Errorf?|Err)\w*[({]|\w+Error$|io\.EOF)|\w*err(?:ors|s)?\.[A-Z]\w*\()"
)
_STATUS = re.compile(
    r"\bhttp\.(?:Error|NotFound)\(|\.Abort\w*\(|WriteHeader\([45]\d\d\)|\.(?:JSON|String|Status)\([45]\d\d\b"
    r"|\.Status(?:Bad|Unauth|Payment|Forbid|NotFound|Method|NotAcc|Conflict|Gone|Length|Precond|Request|Unsupp"
    r"|Unproc|TooMany|Internal|NotImpl|Service)"
)
_ERROR = r"(?:(?i:[\w.]*err(?:or)?\d?)|(?:\w+\.)*err[A-Z_]\w*|e|[\w.]+\.Err\(\))"
_HAS_FAILED = re.compile(
    rf"(?s){_ERROR} != \S+|{_ERROR} == (?!nil)\S+|nil != {_ERROR}|!?\w+\.(?:Is|As)\w*\({_ERROR}\b.*\)"
)
_ZERO = re.compile(r'nil|0|""|false|[\w.]+\{\}')
_HAS_WORKED = re.compile(rf"{_ERROR} == nil")


def refuses(arm: Syntax | None) -> bool:
    """Whether the code ends by returning an error, panicking, exiting, or answering with an error status."""
    steps = statements(arm)
    if not steps:
        return False
    last, code = steps[-1], text(steps[-1])[:300]
    if last.type != "return_statement":
        return bool(_ENDS.match(code))
    results, earlier = parts(first_part(last)), [text(each)[:300] for each in steps[:-1]]
    value = text(results[-1])[:200] if results else "err"
    # The error may have been made in an earlier step.
    made = (each.partition("= ")[2] for each in earlier if each.startswith((f"{value} = ", f"{value} := ")))
    if any(map(_ERROR_VALUE.match, made)):
        return True
    if not results:
        return any(map(_STATUS.search, earlier))
    # After nothing but zeros, a call gives an error of its own making, as in `return nil, invalid("name")`.
    is_alone = results[1:] and all(_ZERO.fullmatch(text(each)) for each in results[:-1])
    is_built = re.match(r"&?[\w.]+\{", value) or (is_alone and re.match(r'[\w.]+\(.*"', value))
    return bool(_ERROR_VALUE.match(value) or _STATUS.search(code) or (is_built and _returns_an_error(last)))


def _returns_an_error(node: Syntax) -> bool:
    while node.parent is not None and node.type not in FUNCTIONS:
        node = node.parent
    return text(field(node, "result")).rstrip(")").endswith("error")


def tests_an_error(condition: Syntax | None) -> bool:
    """Whether a condition holds only after something else has failed."""
    while condition and condition.type == "parenthesized_expression":
        condition = first_part(condition)
    operator = text(field(condition, "operator"))
    if condition and operator in ("&&", "||"):
        return (any if operator == "&&" else all)(map(tests_an_error, parts(condition)))
    return bool(_HAS_FAILED.fullmatch(text(condition)[:300])) or _passes_on(condition)


def _passes_on(condition: Syntax | None) -> bool:
    """Whether `if cause != nil` ends by wrapping that value, or by panicking or exiting with it."""
    found = re.fullmatch(r"(\w+) != nil", text(condition)[:100])
    if not (found and condition):
        return False
    last = "".join(text(each)[:300] for each in statements(field(condition.parent, "consequence"))[-1:])
    return bool(re.search(rf"(?:%w.*, |(?:panic|Fatal|Wrapf?)\(){found[1]}[,)]", last))


def handles_an_error(node: Syntax) -> bool:
    """Whether a statement stands in the arm that an `if` takes after a failure."""
    while node.parent is not None and node.type != "func_literal":
        if node.parent.type == "if_statement" and node == _failing_arm(node.parent):
            return True
        node = node.parent
    return False


def _failing_arm(conditional: Syntax) -> Syntax | None:
    condition, (first, second) = field(conditional, "condition"), arms_of(conditional)
    return first if tests_an_error(condition) else second if _HAS_WORKED.fullmatch(text(condition)) else None


def refusing_arm(conditional: Syntax) -> Syntax | None:
    arm = next((each for each in arms_of(conditional) if each and refuses(each)), None)
    return None if arm is None or handles_an_error(arm) else arm


def is_refusing_case(case: Syntax) -> bool:
    switch, body = case.parent, parts(case)[-1] if parts(case) else None
    if switch is None or switch.type == "select_statement" or body is None or body.type != "statement_list":
        return False
    is_about_errors = re.fullmatch(rf"{_ERROR}(?:\.\(type\))?", text(field(switch, "value"))) or any(
        tests_an_error(first_part(field(each, "value")))
        for each in parts(switch)
        if each.type == "expression_case"
    )
    return refuses(body) and not is_about_errors and not handles_an_error(case)


def quote(conditional: Syntax, arm: Syntax) -> str:
    """A refusal as reports print it."""
    return f"{'if' if arm == arms_of(conditional)[0] else 'unless'} {text(field(conditional, 'condition'))}"
