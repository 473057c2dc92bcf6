"""`guard-lost`: a guard of code that stays in production is deleted, swallowed, or put behind a setting."""

import re
from collections.abc import Iterator

from livepath_audit.analysis.since import cancel
from livepath_audit.review.change import Change
from livepath_audit.review.checks import names_checker
from livepath_audit.review.model import Hit, RuleResult, Span, hit_at, quoted
from livepath_audit.review.rules import access_guards
from livepath_audit.review.shapes import skeleton
from livepath_audit.syntax.registry import JAVASCRIPT
from livepath_audit.syntax.tree import MODULE, Function, Node

_REPAIR = "Restore it, or say why it can go: `audit: allow guard-lost: WHY`"
_QUIET_CALLS = ("print", "debug", "info", "warn", "warning", "error", "exception", "print_exc", "log")
_ENVIRONMENT = {"environ", "getenv", "var", "var_os", "Getenv", "process"}
_OF_A_REQUEST = re.compile(r"(?:req|request|ctx|session|user)\.")
_SETTING = re.compile(r"(?i)(?:^|[._])(?:args|opts|options|flags|settings|config|conf|cfg)\.")


def check(change: Change) -> RuleResult:
    if not change.may_rewire:
        return RuleResult(0, [])
    guards = _Guards(change)
    pairs = [p for p in change.reviewed if not (p.new.is_test_code or p.new.is_misread)]
    suspects = [
        (pair.new, hit)
        for pair in pairs
        for hit in (*guards.deleted(pair.old, pair.new), *guards.disarmed(pair.old, pair.new))
    ]
    hits = [hit for function, hit in suspects if change.is_live(function)]
    known = {(hit.path, hit.symbol) for hit in hits}
    hits += [hit for hit in guards.made_opt_in() if (hit.path, hit.symbol) not in known]
    if change.touches(JAVASCRIPT):
        from livepath_audit.review.rules import script_access  # Other changes do without its parser.

        hits += script_access.hits(change, _REPAIR)
    return RuleResult(len(pairs), [*hits, *access_guards.hits(change, _REPAIR)])


def _refusals(function: Function) -> list[Node]:
    """The conditions that raise or abort, and the assertions that are not only there for a type checker."""
    found = [
        node
        for node in function.find("if")
        if any(
            _refuses(arm.children[-1]) for arm in node.children[1:] if arm.kind == "block" and arm.children
        )
    ]
    return found + [node for node in function.find("assert") if not _only_narrows(node.children[0])]


def _refuses(statement: Node) -> bool:
    is_error = statement.kind == "return" and any(e.matches("call", "Err") for e in statement.children)
    is_signal = not statement.children or bool(statement.names & {"StopIteration", "NotImplementedError"})
    return is_error or (statement.kind == "raise" and not is_signal)


def _only_narrows(claim: Node) -> bool:
    if claim.kind == "logic":
        return all(map(_only_narrows, claim.children))
    return bool(claim.dotted) or claim.matches("compare", "is not") or claim.matches("call", "isinstance")


def _is_validator(function: Function) -> bool:
    """Whether a function exists to refuse: it returns nothing, and is named or shaped like a check."""
    if function.is_constructor or any(each.children for each in function.find("return")):
        return False
    only_checks = all(each.kind in ("if", "assert") for each in function.body.children) and not any(
        each.is_statement for each in function.find("call", "assign")
    )
    return bool(_refusals(function)) and (only_checks or names_checker(function.short_name))


def _condition(guard: Node) -> Node:
    return guard if guard.kind == "call" else guard.children[0]


class _Guards:
    """A guard here is a refusal, or a statement that calls a validator."""

    def __init__(self, change: Change) -> None:
        self._change = change
        earlier = [*change.removed, *(pair.old for pair in change.pairs if pair.old)]
        self._earlier = {each.short_name: each for each in earlier if not each.is_test_code}
        self._gained: list[Node] = []
        for pair in (each for each in change.edited if not each.new.is_test_code):
            before = self._of(pair.old, is_old=True) if pair.old else []
            self._gained += cancel(self._of(pair.new), before, lambda each: _condition(each).key)[0]

    def _validator(self, call: Node, caller: Function, is_old: bool = False) -> Function | None:
        earlier = self._earlier.get(call.text) if is_old else None
        callees = [earlier] if earlier else self._change.index.named(call.text, caller)
        return callees[0] if callees and all(map(_is_validator, callees)) else None

    def _of(self, function: Function, is_old: bool = False) -> list[Node]:
        calls = (each for each in function.find("call") if each.is_statement)
        return _refusals(function) + [each for each in calls if self._validator(each, function, is_old)]

    def deleted(self, old: Function | None, new: Function) -> Iterator[Hit]:
        """A guard is not deleted if it was reworded, moved or handed to a callee, or if its subject went."""
        if old is None or old.is_misread:
            return
        gained, lost = cancel(self._of(new), self._of(old, is_old=True), lambda each: _condition(each).key)
        lost = cancel(lost, self._gained, lambda each: skeleton(_condition(each)))[0]
        called = {each.text for each in old.find("call")}
        fresh = [each for each in new.find("call") if each.text not in called]
        callees = [callee for each in fresh for callee in self._change.index.named(each.text, new)]
        may_replace = any(names_checker(each.text) for each in fresh) or any(map(_refusals, callees))
        if gained or may_replace or len(new.marks) > len(old.marks):
            return
        conditions = {each.children[0].key: each.children[0] for each in new.find("if") if _acts(each)}
        earlier = {each.children[0].key for each in old.find("if")}
        written = {_subject_of(each) for key, each in conditions.items() if key not in earlier}
        for guard in lost:
            subjects = {name for each in guard.arguments for name in each.names}
            subjects = subjects if guard.kind == "call" else _variables(guard.children[0])
            if (
                new.file.language == JAVASCRIPT.name
            ):  # A request has its fields, whether or not code reads them.
                subjects -= {e.text for e in guard.find("member") if _OF_A_REQUEST.match(e.dotted)}
            is_kept = _condition(guard).key in conditions or _subject_of(_condition(guard)) in written
            is_moot = is_kept or not subjects <= new.names | set(new.parameters)
            if not (is_moot or self._is_reported_as_dead(guard, new)):
                line = min(new.line + guard.line - old.line, new.last)
                problem = f"{new.name} no longer has the guard {quoted(old, guard)}"
                span = Span(new.file.path, new.first, new.last)
                yield Hit(new.file.path, line, problem, _REPAIR, new.name, [span])

    def _is_reported_as_dead(self, guard: Node, caller: Function) -> bool:
        """Whether the validator is still there, where `unreached-guard` finds it."""
        validator = self._validator(guard, caller) if guard.kind == "call" else None
        return validator is not None and not self._change.is_live(validator)

    def disarmed(self, old: Function | None, new: Function) -> Iterator[Hit]:
        before = self._of(old, is_old=True) if old else []
        swallowed = {_condition(each).key for each in before if old and self._swallower(each, old)}
        for guard in self._of(new):
            if handler := self._swallower(guard, new):
                problem = f"{quoted(new, handler)} drops the refusal of {quoted(new, guard)}"
                hit = hit_at(new, guard, problem, "Let it through, or act on it")
                hit.spans.append(Span(hit.path, guard.line - 1, handler.line + 1))
                hit.is_new = _condition(guard).key not in swallowed
                yield hit
            elif old and (switch := _new_switch(guard, before, old, new)):
                problem = (
                    f"the guard {quoted(new, guard)} now depends on the setting in {quoted(new, switch)}"
                )
                yield _hit_around(new, guard, problem)

    def _swallower(self, guard: Node, function: Function) -> Node | None:
        """The handler after which the code goes on just as if the guard had let it pass."""
        block = guard.parent
        around = block.parent if block and block.kind == "block" and block.children[-1] is guard else None
        if not (block and around) or not all(
            each.kind in ("call", "if", "assert") for each in block.children
        ):
            return None
        source = self._validator(guard, function) if guard.kind == "call" else None
        body = source.body if source else guard
        raised = {name for each in body.find("raise") for name in each.names} | {"Exception", "BaseException"}
        raised |= {"AssertionError"} if any(body.find("assert")) else set()
        if around.kind == "with":
            return next(
                (e for e in around.children if e.matches("call", "suppress") and e.names & raised), None
            )
        has_else = any(each.kind == "block" for each in around.children[1:])
        handlers = (
            () if around.kind != "try" or around.children[0] is not block or has_else else around.children
        )
        first = next((e for e in handlers if e.kind == "handler" and e.children[0].names & raised), None)
        is_quiet = first and all(each.matches("call", *_QUIET_CALLS) for each in first.children[1].children)
        return first if is_quiet else None

    def made_opt_in(self) -> Iterator[Hit]:
        """Guards that need a setting now, while the code that they protect does not."""
        change = self._change
        for pair in (each for each in change.reviewed if each.old and each.new.name != MODULE):
            assert pair.old
            for guard in (each for each in self._of(pair.new) if _is_conditional(each)):
                validator = self._validator(guard, pair.new) if guard.kind == "call" else None
                if settings := self._newly_required(validator or pair.new, None if validator else guard):
                    own = change.symbol(pair.new)
                    if own and own.verdict == "production" and _stands_alone(guard):
                        problem = f"the guard {quoted(pair.new, guard)} now runs only with {settings}"
                        yield _hit_around(pair.new, guard, problem)

    def _newly_required(self, holder: Function, guard: Node | None) -> str:
        first, last = (guard.line, guard.line) if guard else (holder.line, holder.last)
        for now in self._change.report.guards:
            if now.verdict == "opt-in" and now.path == holder.file.path and first <= now.line <= last:
                text = re.sub(r"^if |\.\.\.$", "", now.text)
                before = (each for each in self._change.baseline.report.guards if each.symbol == now.symbol)
                if any(
                    each.verdict == "production" and each.text.removeprefix("if ") in text for each in before
                ):
                    return ", ".join(now.requires) or "a setting"
        return ""


def _acts(branch: Node) -> bool:
    """False if all that is left of a refusal is a message."""
    statements = [
        each for arm in branch.children[1:] for each in (arm.children if arm.kind == "block" else [arm])
    ]
    return not all(each.matches("call", *_QUIET_CALLS) for each in statements)


def _subject_of(condition: Node) -> str:
    """Equal for a condition and its opposite, since `if not user: raise` may become `if user: ...`."""
    if condition.kind == "not":
        return _subject_of(condition.children[0])
    if condition.kind == "compare":
        return " ".join(each.key for each in condition.children)
    return condition.key


def _variables(condition: Node) -> set[str]:
    """The variables and fields that a condition tests, without the functions that it calls."""
    return {each.text for each in condition.find("name", "member") if each.use is each}


def _is_conditional(guard: Node) -> bool:
    return guard.nearest("if") is not None or _condition(guard).matches("logic", "and")


def _stands_alone(guard: Node) -> bool:
    """False if the work that it protects went behind the same condition."""
    is_nested = guard.nearest("if") and guard.parent
    siblings = guard.parent.children if is_nested and guard.parent else ()
    return all(
        each is guard or each.kind in ("if", "assert") or names_checker(each.text) for each in siblings
    )


def _conjuncts(guard: Node) -> list[Node]:
    """All that must hold for a guard to refuse, or for a validator to be called."""
    around = [each for each in guard.ancestors() if each.kind == "if" and _stands_alone(guard)]
    conditions = [_condition(each) for each in (guard, *around)]
    return [
        part for each in conditions for part in (each.children if each.matches("logic", "and") else [each])
    ]


def _new_switch(guard: Node, before: list[Node], old: Function, new: Function) -> Node | None:
    """A setting, or a new parameter, that was joined to the conditions of an earlier guard."""
    parts = {each.key: each for each in _conjuncts(guard)}
    earlier = [{each.key for each in _conjuncts(was)} for was in before]
    if parts.keys() in earlier:
        return None
    added = (parts[key] for keys in earlier if keys < parts.keys() for key in parts if key not in keys)
    for part in added:
        value = part.children[0] if part.kind == "not" else part
        is_parameter = value.dotted in set(new.parameters) - set(old.parameters)
        if is_parameter or part.names & _ENVIRONMENT or _SETTING.search(value.dotted):
            return part
    return None


def _hit_around(function: Function, guard: Node, problem: str) -> Hit:
    hit = hit_at(function, guard, problem, _REPAIR)
    hit.spans += [Span(hit.path, each.line, each.line) for each in guard.ancestors() if each.kind == "if"]
    return hit
