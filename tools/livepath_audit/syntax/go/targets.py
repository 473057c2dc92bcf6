"""Which of Go's statements `--since` mutates."""

import re

from livepath_audit.syntax.go.guards import tests_an_error
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, statements, text
from livepath_audit.syntax.native.targets import Targets

_ONLY_DECLARES = ("type_declaration", "const_declaration", "fallthrough_statement", "label_name")
_ACTIONS = ("inc_statement", "dec_statement", "send_statement", "go_statement", "defer_statement")
# Only a race or a leak would show the loss of one of these.
_TIDIES = re.compile(
    r"(?:defer )?[\w.]+\.(?:R?Lock|R?Unlock|Close|Stop)\(\)$|defer (?:\w*[cC]ancel\w*|stop)\(\)|_ = "
    r"|defer (?:os\.Remove|(?:log|slog|fmt)\.|[\w.]+\.(?:Rollback|Sync|End|Put)\()"
)


class GoTargets(Targets):
    def is_statement(self, node: Syntax, parent: Syntax) -> bool:
        return node.type == "if_statement" and parent.type == "if_statement"

    def builds_a_value(self, callee: str) -> bool:
        return bool(re.fullmatch(r"[Nn]ew(?:[A-Z]\w*)?|Len|String|Clone", callee))

    def is_effect(self, statement: Syntax) -> bool:
        if statement.type == "assignment_statement":
            is_plain = all(each.type == "identifier" for each in parts(field(statement, "left")))
            return not is_plain or text(field(statement, "operator")) != "="
        inner = first_part(statement)
        is_call = (
            statement.type == "expression_statement" and inner and inner.type == "type_conversion_expression"
        )
        return statement.type in _ACTIONS or bool(is_call) or super().is_effect(statement)

    def is_left_out(self, node: Syntax) -> bool:
        """No test need make each call fail, in order to see its error passed on."""
        if (
            node.type == "if_statement"
            and (start := field(node, "initializer"))
            and not self.is_left_out(start)
        ):
            return False
        if node.type == "defer_statement" and (body := field(field(first_part(node), "function"), "body")):
            return super().is_left_out(body)
        is_passed_on = (
            node.type == "block" and node.parent and tests_an_error(field(node.parent, "condition"))
        )
        if is_passed_on and node == field(node.parent, "consequence") and len(statements(node)) <= 2:
            return True
        return (
            node.type in _ONLY_DECLARES or bool(_TIDIES.match(text(node)[:100])) or super().is_left_out(node)
        )
