"""The guards, branches, calls and side effects of a tree-sitter tree, as `--since` mutates them.

Each mutant is written as a switch where it can be, so that one build holds them all.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from livepath_audit.syntax.model import Call, Guard, Span, Target, TargetKind, quoted
from livepath_audit.syntax.native.mutants import Templates, Tree, Variant, wrap
from livepath_audit.syntax.native.nodes import (
    BLOCKS,
    CASES,
    Syntax,
    arms_of,
    field,
    first_part,
    parts,
    statements,
    text,
    walk,
)
from livepath_audit.syntax.native.stand_ins import IFS, operator
from livepath_audit.syntax.rewrites import KEEP, Rewrite, is_incidental

_HOLDERS = (*BLOCKS, *CASES)
_CALLS = ("call_expression", "macro_invocation")
_ASSIGNMENTS = (
    "assignment_expression",
    "compound_assignment_expr",
    "augmented_assignment_expression",
    "update_expression",
)
_NEVER_MEANT_TO_RUN = re.compile(
    r"(?:unreachable|unimplemented|todo)!|(?:__builtin_|std::)unreachable|\(void\)"
)
_ENDS_PROGRAM = re.compile(r"(?:\w+::|process\.|os\.)*(?:exit|Exit|_exit|_Exit|abort|terminate|panic|bail)\b")
_FIXED = re.compile(r"\bcfg!|\bsizeof\b")
_PROTECTS = re.compile(r"(?i)lock|guard|scope|transaction")
_BUILDS_A_VALUE = re.compile(r"[A-Z]\w*|new|from|into|default|clone|len|size|(?:as|to)_\w+")


class File(Protocol):
    @property
    def calls(self) -> Sequence[Call]: ...

    @property
    def guards(self) -> Sequence[Guard]: ...

    @property
    def templates(self) -> Templates: ...

    def span_of(self, tree: Tree, first: Syntax, last: Syntax | None = None) -> Span: ...

    def delete_calls(self, calls: Sequence[Call]) -> list[Rewrite]: ...

    def disable_guards(self, guards: Sequence[Guard]) -> list[Rewrite]: ...

    def rewrites(self, choices: Sequence[Sequence[Variant]]) -> list[Rewrite]: ...

    @classmethod
    def normalize(cls, code: str) -> tuple[str, ...]: ...


class Targets:
    """A language whose statements differ from those of C++ and Rust overrides the `is_` methods."""

    def __init__(self, file: File, tree: Tree) -> None:
        self._file, self._tree = file, tree
        self._guards = {each.span.start: each for each in reversed(file.guards)}
        self._calls = {each.node.node: each for each in file.calls if each.node.tree is tree}

    def of_statement(self, node: Syntax) -> Iterator[Target]:
        """A statement's own targets, and those of the statements inside it."""
        if self.is_left_out(node):
            return
        if node.type in (*CASES, "let_declaration"):
            yield from self._refusal(node, field(node, "alternative") or node)
        if node.type in _HOLDERS:
            for each in parts(node):
                yield from self.of_statement(each) if each != field(node, "value") else ()
            return
        code, guard = quoted(self._tree.code(node)), self._guards.get(self._span(node).start)
        if guard and guard.kind == "scope" and _PROTECTS.search(code):
            rewrites = self._file.disable_guards([guard])
            yield self._target("guard", node, "", f"delete {code}", f"depend on {code}", node, rewrites)
        elif self.is_effect(node):
            kind: TargetKind = "guard" if guard and guard.kind == "refusal" else "effect"
            advice = (
                f"break {code}, and expect the refusal" if kind == "guard" else f"check the effect of {code}"
            )
            rewrites = self._wrapped(node, self._file.templates.statement)
            yield self._target(kind, node, "", f"delete {code}", advice, node, rewrites)
        if not any(walk(node, (*_HOLDERS, *IFS, "match_block"))):
            yield self._target("statement", node, "", f"run {code}", f"run {code}", node, [])
        yield from self._within(node, node)

    def _within(self, node: Syntax, statement: Syntax) -> Iterator[Target]:
        if node.type in (*IFS, "conditional_expression", "ternary_expression"):
            yield from self._conditional(node, statement)
        elif node.type in ("expression_case", "type_case", "default_case"):
            yield from self._refusal(node, parts(node)[-1] if parts(node) else None)
        elif node.type == "match_arm":
            if any(each.type == "attribute_item" and "cfg" in text(each) for each in parts(node)):
                return  # It may be for another system.
            yield from self._match_arm(node)
        elif (call := self._calls.get(node)) and not call.node.statement and node.type == "call_expression":
            name = re.findall(r"\w+", re.sub(r"<.*>", "", call.callee)) or [""]
            if not self.builds_a_value(name[-1]):
                yield self._call(call, name[-1], statement)
        for each in parts(node):
            is_arm = node.type == "match_arm" and each == field(node, "value")
            if is_arm or each.type in _HOLDERS or self.is_statement(each, node):
                yield from self.of_statement(each)
            else:
                yield from self._within(each, statement)

    def is_statement(self, node: Syntax, parent: Syntax) -> bool:
        """Whether a block could stand in its place."""
        return node.type.endswith("_statement") and parent.type != "init_statement"

    def builds_a_value(self, callee: str) -> bool:
        """Whether a function's name says that it is a constructor, a conversion or the like."""
        is_function = callee[:1].isupper() and self._file.templates.converts
        return bool(_BUILDS_A_VALUE.fullmatch(callee)) and not is_function

    def is_effect(self, statement: Syntax) -> bool:
        """Whether it is a call whose value nothing uses, or a store to anything but a plain variable."""
        inner = first_part(statement) if statement.type == "expression_statement" else None
        while inner and inner.type in ("try_expression", "await_expression"):
            inner = first_part(inner)
        if inner is None or _ENDS_PROGRAM.match(text(inner)[:40]):
            return False
        if inner.type == "assignment_expression" and operator(inner) in ("", "="):
            target = field(inner, "left")
            # By a common convention, a C++ member ends in an underscore or starts with `m_`.
            return bool(target and (target.type != "identifier" or re.search(r"^m_|_$", text(target))))
        return inner.type in (*_CALLS, *_ASSIGNMENTS)

    def is_left_out(self, node: Syntax) -> bool:
        """Whether no test need notice a statement: it only declares or logs, or is never meant to run."""
        inner = first_part(node) if node.type == "expression_statement" else node
        before = node.prev_named_sibling
        if inner is None or node.type.startswith(
            ("preproc_", "attribute", "use_", "using_", "empty", "break")
        ):
            return True
        if node.type.endswith(("_item", "_definition")) or (before and before.type == "attribute_item"):
            return True
        if inner.type in _HOLDERS:
            return all(map(self.is_left_out, parts(inner)))
        if inner.type in IFS:
            return bool(_FIXED.search(text(field(inner, "condition")))) or all(
                self.is_left_out(arm) for arm in arms_of(inner) if arm
            )
        while (
            inner.type == "binary_expression" and operator(inner) == "<<" and (left := field(inner, "left"))
        ):
            inner = left
        name = text(field(inner, "function") or field(inner, "macro") or inner)[:200]
        is_called = inner.type in _CALLS or inner != first_part(node)
        return bool(_NEVER_MEANT_TO_RUN.match(text(inner)[:40])) or (
            is_called and (inner.type in _CALLS or "<<" in text(node)) and is_incidental(name)
        )

    def _conditional(self, node: Syntax, statement: Syntax) -> Iterator[Target]:
        test, guard = condition_of(node), self._guards.get(self._span(node).start)
        arms = arms_of(node) if node.type in IFS else (field(node, "consequence"), field(node, "alternative"))
        if test is None or any(each.type == "constexpr" for each in node.children):
            return
        code = quoted(self._tree.code(test))
        for truth, arm in zip((True, False), arms, strict=True):
            if arm is None or arm.type in IFS or self.is_left_out(arm):
                continue
            refuses = bool(guard and guard.kind == "refusal" and guard.span.end == self._span(arm).end)
            if not any(walk(test, ("let_condition", "declaration"))):
                rewrites = self._wrapped(test, self._file.templates.forced(test, not truth, evaluated=True))
            elif arms[1] is None:  # The arm needs what the condition binds, so it is the arm that goes.
                rewrites = self._wrapped(arm, "{{ " + self._file.templates.statement + " }}")
            else:
                continue
            steps = self._steps(arm)
            body = "" if refuses else " ".join(self._key(e) for e in steps if not any(walk(e, _HOLDERS)))
            verb = "disable the guard" if refuses else f"never take the {'branch' if truth else 'else of'}"
            wanted = "expect the refusal" if refuses else "check what that branch does"
            target = self._target(
                "guard" if refuses else "branch",
                test,
                f"{truth} {body}",
                f"{verb} {code}",
                f"make {code} {str(truth).lower()}, and {wanted}",
                steps[0] if node.type in IFS else statement,
                rewrites,
            )
            yield replace(target, key_as_operand=f"branch {self._key(test)} operand")
        yield from self._operands(test, statement)

    def _match_arm(self, arm: Syntax) -> Iterator[Target]:
        """An arm can be skipped only if a later one takes everything."""
        pattern, value = field(arm, "pattern"), field(arm, "value")
        if pattern is None or value is None or self.is_left_out(value):
            return
        test, last = field(pattern, "condition"), parts(arm.parent)[-1]
        if test and not any(walk(test, ("let_condition",))):
            rewrites = self._wrapped(test, self._file.templates.forced(test, False, evaluated=True))
        elif (
            not test
            and arm != last
            and text(field(last, "pattern")) == "_"
            and not self.is_left_out(field(last, "value") or last)
        ):
            rewrites = self._wrapped(pattern, f"{{0}} if {KEEP}")
        else:
            yield from self._refusal(arm, value)
            return
        code, steps = quoted(self._tree.code(pattern)), self._steps(value)
        body = " ".join(self._key(each) for each in steps if not any(walk(each, _HOLDERS)))
        advice = f"give a value that matches {code}, and check what that arm does"
        yield self._target("branch", pattern, body, f"never match {code}", advice, steps[0], rewrites)

    def _refusal(self, node: Syntax, arm: Syntax | None) -> Iterator[Target]:
        """A refusal that a pattern or a `case` selects."""
        guard = self._guards.get(self._span(node).start)
        if guard and guard.kind == "refusal" and (steps := self._steps(arm)):
            code, rewrites = quoted(self._tree.code(node)), self._file.disable_guards([guard])
            advice = f"reach the refusal in {code}, and expect it"
            yield self._target("guard", node, "", f"disable the guard {code}", advice, steps[0], rewrites)

    def _steps(self, arm: Syntax | None) -> list[Syntax]:
        """The statements of an arm that matter."""
        return [each for each in statements(arm) if not self.is_left_out(each)]

    def _operands(self, test: Syntax, statement: Syntax) -> Iterator[Target]:
        """Each operand of `&&` and `||` is a condition of its own."""
        if test.type == "parenthesized_expression" or operator(test) == "!":
            yield from self._operands(parts(test)[-1], statement)
        for operand in parts(test) if operator(test) in ("&&", "||") else ():
            if operator(operand) != operator(test):
                code, truth = quoted(self._tree.code(operand)), operator(test) == "&&"
                advice = f"let {code} alone decide the condition, by making it {str(not truth).lower()}"
                rewrites = self._wrapped(operand, self._file.templates.forced(operand, truth, evaluated=True))
                yield self._target(
                    "branch", operand, "operand", f"ignore {code}", advice, statement, rewrites
                )
            yield from self._operands(operand, statement)

    def _call(self, call: Call, name: str, statement: Syntax) -> Target:
        mutation = f"delete the call to `{name}`"
        advice = f"use an input for which `{name}` makes a difference, and check the result"
        trigger = self._span(statement)
        return Target(
            "call",
            call.span,
            f"call {name}",
            mutation,
            advice,
            trigger,
            lambda _: self._file.delete_calls([call]),
            name,
        )

    def _wrapped(self, node: Syntax, template: str) -> list[Rewrite]:
        return self._file.rewrites(
            [[Variant([wrap(self._tree, *node.byte_range, template, self._file.templates)])]]
        )

    def _span(self, node: Syntax) -> Span:
        return self._file.span_of(self._tree, node)

    def _key(self, node: Syntax) -> str:
        return " ".join(self._file.normalize(self._tree.code(node))).replace(", )", ")").replace(" )", ")")

    def _target(
        self,
        kind: TargetKind,
        node: Syntax,
        detail: str,
        mutation: str,
        advice: str,
        trigger: Syntax,
        rewrites: list[Rewrite],
    ) -> Target:
        key = f"{kind} {self._key(node)} {detail}"
        return Target(kind, self._span(node), key, mutation, advice, self._span(trigger), lambda _: rewrites)


def condition_of(conditional: Syntax) -> Syntax | None:
    test = field(conditional, "condition")
    if test and test.type == "parenthesized_expression" and conditional.type == "if_statement":
        return first_part(test)
    return field(test, "value") if test and test.type == "condition_clause" else test
