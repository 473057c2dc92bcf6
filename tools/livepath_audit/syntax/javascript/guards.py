"""What a guard is in JavaScript. Both reachability and `File.guards` ask this module, so they agree."""

import re

from livepath_audit.syntax.javascript.grammar import parameter_name, parameters_of, unwrapped
from livepath_audit.syntax.native.nodes import Syntax, arms_of, descendants, field, statements, text

ASSERTS = re.compile(r"(?:assert|invariant|ctx\.assert)(?:\.\w+)?")
_REFUSAL = re.compile(
    r"throw\b|(?:return\s+)?(?:await\s+|void\s+)?(?:(?:process|Deno)\.(?:abort\(|exit\(\s*+(?![0)]))"
    r"|process\.exitCode\s*=\s*[1-9]|(?:Promise\.)?reject\(|new\s+[\w.]*(?:Error|Exception)\b"
    r"|(?:next|cb|callback|done)\(\s*(?:new\s|[\w.]*Error\w*\(|[Bb]oom\.)|(?:ctx\.throw|program\.error)\("
    r"|(?:reply\.|res\.)?(?:notFound|forbidden|unauthorized|badRequest|conflict|tooManyRequests)\("
    r"|(?:fail|error)\(\s*[45]\d\d\b|\{\s*(?:(?:ok|success|valid): false|error: ?(?!null|undefined)\S))"
)
_STATUS = (
    r"(?:[45]\d\d\b|[\w.]+\.(?:BAD_|UNAUTH|FORBID|NOT_(?:FOUND|ALLOWED|ACC)|CONFLICT"
    r"|UNPROC|TOO_MANY|INTERNAL))"
)
_ERROR_RESPONSE = re.compile(
    rf"\.\s*(?:status|code|sendStatus|writeHead)\(\s*{_STATUS}|Response\b.*\bstatus:\s*{_STATUS}"
    rf"|\bc\.(?:json|text)\(.*,\s*{_STATUS}",
    re.DOTALL,
)
_ERROR = r"(?:e|ex|err\w*|\w*Err(?:or)?)"
_TESTS_AN_ERROR = re.compile(rf"\(\s*{_ERROR}(?:\s*!==?\s*(?:null|undefined))?\s*\)")
_RETHROWS = re.compile(rf"(?:throw\s+{_ERROR}|(?:return\s+)?(?:Promise\.)?reject\({_ERROR}\));?")


def refuses(arm: Syntax | None) -> bool:
    """Whether the code ends by throwing, rejecting, exiting, or answering a request with an error."""
    steps = [each for each in statements(arm) if each.type != "break_statement"]
    if len(steps) > 1 and steps[-1].type == "return_statement" and not steps[-1].named_child_count:
        steps.pop()
    if not steps or steps[-1].type not in ("throw_statement", "return_statement", "expression_statement"):
        return False
    code = (steps[-1].text or b"")[:400].decode(errors="replace")
    is_response = "=>" not in code and _ERROR_RESPONSE.search(code)
    return bool(_REFUSAL.match(code) or is_response)


def refusing_arm(conditional: Syntax) -> Syntax | None:
    """The arm of an `if` that refuses. One that only passes on an error from elsewhere does not."""
    arm = next((each for each in arms_of(conditional) if refuses(each)), None)
    if arm is None or _TESTS_AN_ERROR.fullmatch(text(field(conditional, "condition"))):
        return None
    is_rethrow = _RETHROWS.fullmatch(text(statements(arm)[-1])) and len(statements(arm)) == 1
    return None if is_rethrow else arm


def quote(conditional: Syntax, arm: Syntax) -> str:
    """A refusal as reports print it."""
    word = "if" if arm == arms_of(conditional)[0] else "unless"
    return f"{word} {text(field(conditional, 'condition'))}"


def scoped_parameter(function: Syntax) -> int | None:
    """The position of the callback that a function such as `withLock` runs inside `try ... finally`."""
    names = [parameter_name(each) for each in parameters_of(function)]
    for each in statements(field(function, "body")):
        if each.type == "try_statement" and field(each, "finalizer") and (body := field(each, "body")):
            calls = descendants(body, ("call_expression", "arrow_function", "function_expression"))
            for name in (text(field(call, "function")) for call in calls):
                if name in names:
                    return names.index(name)
    return None


def disposed_value(statement: Syntax) -> Syntax | None:
    """The value of a `using` declaration. TypeScript's grammar reads one as an assignment."""
    inner = next(descendants(statement, ("variable_declarator", "assignment_expression")), None)
    is_using = inner is not None and re.match(rb"(?:await\s+)?using\s+[\w$]", statement.text or b"")
    return unwrapped(field(inner, "value") or field(inner, "right")) if is_using else None
