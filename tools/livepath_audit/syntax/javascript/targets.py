"""Which of JavaScript's statements `--since` mutates."""

import re

from livepath_audit.syntax.native.nodes import Syntax, field, first_part, text
from livepath_audit.syntax.native.targets import Targets

_ONLY_DECLARES = frozenset(
    {"import_statement", "interface_declaration", "type_alias_declaration", "ambient_declaration"}
    | {"function_signature", "enum_declaration", "hash_bang_line", "debugger_statement"}
)
_ONLY_REPORTS = re.compile(r"""(?:console|process\.stderr)\.|["']use \w+["']""")
# Without one of these the file does not load, or the object is not built, so a failure would show nothing.
_IS_STRUCTURE = re.compile(r"super\s*\(|(?:module\.)?exports\b[\w.$]*\s*=|[\w$.]+\.prototype\b[\w.$]*\s*=")


class ScriptTargets(Targets):
    def is_statement(self, node: Syntax, parent: Syntax) -> bool:
        is_header = parent.type == "for_statement" and node != field(parent, "body")
        return node.type.endswith("_statement") and not is_header and parent.type != "labeled_statement"

    def is_effect(self, statement: Syntax) -> bool:
        return super().is_effect(statement) and not _IS_STRUCTURE.match(text(statement)[:100])

    def is_left_out(self, node: Syntax) -> bool:
        if node.type == "export_statement":
            inner = field(node, "declaration") or field(node, "value")
            return inner is None or inner.type in _ONLY_DECLARES
        is_report = node.type == "expression_statement" and _ONLY_REPORTS.match(text(first_part(node))[:30])
        return node.type in _ONLY_DECLARES or bool(is_report) or super().is_left_out(node)
