"""What takes the place of a deleted call whose value is used.

The program should go on as if the feature were absent. So a refusal's condition lets everything through, a
value passes through from an input of the same type, and otherwise it is the neutral value of its type.
Types come from the traced baseline, or else from annotations.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeGuard, cast

from livepath_audit.syntax.python.guards import candidates, refuses
from livepath_audit.syntax.python.nodes import last_name
from livepath_audit.syntax.python.parsing import Located, Parsed
from livepath_audit.syntax.rewrites import (
    Answers,
    Position,
    Query,
    Returned,
    Rewrite,
    Splice,
    StandIn,
    grants,
)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_NUMBERS = ("int", "float", "Decimal", "Fraction")
_NEUTRAL = {
    **{"int": "0", "float": "0.0", "bool": "False", "str": "str()", "bytes": "bytes()", "None": "None"},
    **dict.fromkeys(("list", "List", "Sequence", "Iterable", "Collection"), "[]"),
    **dict.fromkeys(("dict", "Dict", "Mapping"), "{}"),
    **dict.fromkeys(("Iterator", "Generator"), "iter(())"),
    **{"set": "set()", "Set": "set()", "tuple": "()", "Tuple": "()", "Optional": "None"},
}


def position(node: Located) -> Position:
    return node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0


def inputs_of(call: ast.expr) -> list[ast.expr]:
    """The receiver and the arguments that could be passed through. A literal is an option, and no input."""
    if not isinstance(call, ast.Call):
        return []
    given = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    given += [*call.args, *(each.value for each in call.keywords if each.arg)]
    return [
        each
        for each in given
        if not isinstance(each, ast.Constant | ast.Starred | ast.GeneratorExp) and last_name(each) != "super"
    ]


class Source:
    """A parsed file, with each node's parent."""

    def __init__(self, parsed: Parsed, source: bytes) -> None:
        self.parsed, self._source = parsed, source

    @cached_property
    def parents(self) -> Mapping[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.parsed.tree) for child in ast.iter_child_nodes(node)}

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def code(self, node: Located) -> str:
        span = self.parsed.span(node)
        return self._source[span.start : span.end].decode()

    def replace(self, node: Located, text: str) -> Splice:
        span = self.parsed.span(node)
        return Splice(span.start, span.end, text)

    def forced(self, condition: ast.expr, truth: bool) -> Splice:
        """The condition is still evaluated, because it may bind a name."""
        return self.replace(condition, f"(({self.code(condition)}) {'or True' if truth else 'and False'})")

    def following(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statements after one, in its own block."""
        blocks = (getattr(self.parents[statement], name, []) for name in ("body", "orelse", "finalbody"))
        return next((block[block.index(statement) + 1 :] for block in blocks if statement in block), [])


class StandIns:
    def __init__(self, source: Source, answers: Answers) -> None:
        self._source, self._parents, self._answers = source, source.parents, answers

    def entered(self, item: ast.withitem) -> Rewrite:
        """For the context manager of a `with`."""
        manager, value = item.context_expr, ""
        queries: tuple[Query, ...] = ()
        kind: StandIn = "exact"
        if item.optional_vars is not None:
            inputs = inputs_of(manager)
            query = Query(position(item.optional_vars), tuple(map(position, inputs)))
            passed, neutral = _by_type(self._answers.get(query, ()), inputs)
            value = self._source.code(passed) if passed else neutral
            kind, queries = "argument" if passed else "neutral" if neutral else "unknown", (query,)
        splice = self._source.replace(manager, f'__import__("contextlib").nullcontext({value})')
        return Rewrite((splice,), stand_in=kind, queries=queries)

    def of(self, call: ast.expr, node: ast.expr) -> list[Rewrite]:
        """The stand-ins for a call, best first. `node` is the call, or the `await` around it."""
        inputs = inputs_of(call)
        query = Query(position(node), tuple(map(position, inputs)))
        seen = self._answers.get(query) or self._declared(call, node, inputs)
        kept = self._reassigned(call, node)
        if kept and (kept not in inputs or all(inputs.index(kept) in each.same_type for each in seen)):
            rewrites = [self._value(node, self._source.code(kept), "exact")]
        else:
            rewrites = (
                self._in_condition(call, node, seen, inputs)
                or self._in_verdict(node, seen)
                or self._as_bound(node, seen, inputs)
                or self._as_value(call, node, seen, inputs)
            )
        return [replace(each, queries=(query,)) for each in rewrites]

    def _value(self, node: ast.expr, code: str, kind: StandIn, is_rival: bool = False) -> Rewrite:
        return Rewrite((self._source.replace(node, f"({code})"),), stand_in=kind, is_rival=is_rival)

    def _reassigned(self, call: ast.expr, node: ast.expr) -> ast.expr | None:
        """`x = clamp(x)` and `x = x.strip()` leave x as it was."""
        parent, inputs = self._parents[node], inputs_of(call)
        if not isinstance(parent, ast.Assign) or not isinstance(call, ast.Call):
            return None
        inputs += [each.value for each in call.args if isinstance(each, ast.Starred)]
        target = self._source.code(parent.targets[0])
        return next((each for each in inputs if self._source.code(each) == target), None)

    def _in_condition(
        self, call: ast.expr, node: ast.expr, seen: Sequence[Returned], inputs: list[ast.expr]
    ) -> list[Rewrite]:
        """For a call that decides a condition. Empty for any other."""
        operand, truth, holder = self._operand(node)
        if holder is None:
            return []
        passed, _ = _by_type(seen, inputs)
        is_direct = operand is node or (self._parents[node] is operand and isinstance(operand, ast.Compare))
        if truth is None:
            return self._booleans(call, node) if operand is node else []
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(operand)):
            # Later code uses the value, so the call gets a stand-in and the test of it is overruled.
            value = self._as_value(call, node, seen, inputs)[0]
            if isinstance(holder, ast.comprehension):  # It collects the values, and without them gets none.
                return [value]
            span = self._source.parsed.span(operand)
            start, end = span.start, span.end
            overruled = (
                Splice(start, start, "(("),
                Splice(end, end, f") {'or True' if truth else 'and False'})"),
            )
            return [replace(value, splices=(overruled[0], *value.splices, overruled[1]))]
        if passed and not is_direct:
            return [self._value(node, self._source.code(passed), "argument")]
        if (
            operand is node
            and isinstance(holder, ast.If)
            and _is_shortcut(holder)
            and grants(last_name(call))
        ):
            truth = True
        rewrites = [self._value(operand, str(truth), "exact")]
        if operand is node and truth and _is_shortcut(holder) and not grants(last_name(call)):
            # Without `is_member`, `if not is_member(user): return 0` may return zero for everyone.
            rewrites.append(self._value(operand, "False", "neutral", is_rival=True))
        elif passed and operand is not node and seen[0].type not in _NUMBERS:
            rewrites.append(self._value(node, self._source.code(passed), "argument", is_rival=True))
        return rewrites

    def _in_verdict(self, node: ast.expr, seen: Sequence[Returned]) -> list[Rewrite]:
        """For a truth that `and`, `or` or `not` combines into a value, as in `ok = owns(u) and paid(u)`."""
        top, is_negated, identity = node, False, None
        while isinstance(parent := self._parents[top], ast.BoolOp) or _is_not(parent):
            if isinstance(parent, ast.BoolOp) and identity is None:
                identity = isinstance(parent.op, ast.And) != is_negated
            top, is_negated = parent, is_negated != _is_not(parent)
        if top is node or not all(each.type == "bool" for each in seen):
            return []
        refusals = (self._operand(use) for use in self._uses(top) if use is not top)
        passing = next((truth for _, truth, _ in refusals if truth is not None), None)
        truth = identity if passing is None else passing != is_negated
        return [] if truth is None or not seen else [self._value(node, str(truth), "exact")]

    def _as_bound(self, node: ast.expr, seen: Sequence[Returned], inputs: list[ast.expr]) -> list[Rewrite]:
        """Without a limit there is no limit, whereas zero would cut off everything."""
        match parent := self._parents[node]:
            case ast.Slice():
                return [self._value(node, "None", "exact")]
            case ast.Call(func=ast.Name(id="min" | "max"), args=[first, second], keywords=[]):
                other = second if first is node else first
                if not (isinstance(other, ast.Constant | ast.Starred) or _by_type(seen, inputs)[0]):
                    return [self._value(parent, self._source.code(other), "exact")]
        return []

    def _operand(self, node: ast.expr) -> tuple[ast.expr, bool | None, ast.AST | None]:
        """The operand of a condition that holds the node, and what holds that condition, if any does.

        Between them is the truth of the operand that refuses nobody, or None if the condition is no refusal.
        """
        operand, top, is_negated = node, node, False
        while isinstance(parent := self._parents[top], ast.expr) and not isinstance(
            parent, ast.IfExp | ast.Lambda
        ):
            if isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not):
                is_negated = not is_negated
            elif not isinstance(parent, ast.BoolOp):
                operand, is_negated = parent, False
            top = parent
        if isinstance(parent, ast.comprehension):
            return (operand, not is_negated, parent) if top in parent.ifs else (operand, None, None)
        if getattr(parent, "test", None) is not top:
            return operand, None, None
        passing = self._passing(parent)
        return operand, None if passing is None else passing != is_negated, parent

    def _passing(self, holder: ast.AST) -> bool | None:
        """The truth of a statement's condition that lets everything through."""
        if isinstance(holder, ast.Assert):
            return True
        guard = next(candidates(holder), None) if isinstance(holder, ast.If) else None
        if guard is None or not isinstance(holder, ast.If) or not guard.is_evident:
            return None
        rest = self._source.following(holder)
        if not refuses(holder.body) and guard.leaves_when and 0 < len(rest) <= 2 and refuses(rest):
            return True
        return not guard.leaves_when

    def _booleans(self, call: ast.expr, node: ast.expr) -> list[Rewrite]:
        """The second truth is tried if the first makes the program crash or hang."""
        first = grants(last_name(call))
        if isinstance(self._parents[node], ast.Return):  # The caller's name says as much of what it returns.
            caller = next(each for each in self._source.around(node) if isinstance(each, FUNCTIONS))
            first = first or grants(caller.name)
        return [self._value(node, str(truth), "neutral") for truth in (first, not first)]

    def _as_value(
        self, call: ast.expr, node: ast.expr, seen: Sequence[Returned], inputs: list[ast.expr]
    ) -> list[Rewrite]:
        passed, neutral = _by_type(seen, inputs)
        uses = self._uses(node)
        tests = [found for use in uses if use is not node and (found := self._operand(use))[1] is not None]
        holders = {holder for _, _, holder in tests}
        is_verdict = bool(tests) and all(holders.intersection(self._source.around(use)) for use in uses)
        factors = [self._operator(use) for use in uses]
        if seen and seen[0].type in _NUMBERS and neutral != "None" and "*" in factors:
            neutral = "1" if seen[0].type != "Decimal" else '__import__("decimal").Decimal(1)'
        if passed and not is_verdict:
            code = self._source.code(passed)
            rewrites = [
                self._value(node, f"iter({code})" if seen[0].type == "iterator" else code, "argument")
            ]
            if seen[0].type in _NUMBERS and any(factors):
                # A discount has the type of the price that it is computed from, and its absence is zero.
                rewrites.append(self._value(node, neutral, "neutral", is_rival=True))
            return rewrites
        if neutral == "False" and not tests:
            return self._booleans(call, node)
        neutral = neutral or self._empty(node)
        value = self._value(node, neutral or "None", "neutral" if neutral else "unknown")
        if neutral and neutral == self._empty(node):
            value = Rewrite((self._source.replace(node, neutral),), stand_in="neutral")
        # A refusal that tests the value would otherwise refuse everyone.
        overruled = [self._source.replace(operand, f"({truth})") for operand, truth, _ in tests]
        kind = "exact" if is_verdict else value.stand_in
        return [
            replace(each, splices=(*each.splices, *overruled))
            for each in (replace(value, stand_in=kind), *self._as_tuples(node, seen, inputs))
        ]

    def _as_tuples(self, node: ast.expr, seen: Sequence[Returned], inputs: list[ast.expr]) -> list[Rewrite]:
        """Without `split`, `n, rest = split(n)` may as well leave `n` as it was."""
        rivals = []
        for neutral, (place, at) in sorted({(each.neutral, each.carried) for each in seen if each.carried}):
            items = cast(ast.Tuple, ast.parse(neutral, mode="eval").body)
            items.elts[place] = inputs[at]
            rivals.append(self._value(node, ast.unparse(items), "neutral", is_rival=True))
        return rivals

    def _uses(self, node: ast.expr) -> list[ast.expr]:
        """The later reads of the variable that gets the value, or else the node itself."""
        parent = self._parents[node]
        if not isinstance(parent, ast.Assign | ast.AnnAssign):
            return [node]
        target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
        bound = target.elts if isinstance(target, ast.Tuple) else [target]
        names = {each.id for each in bound if isinstance(each, ast.Name)}
        uses: list[ast.expr] = []
        for statement in self._source.following(parent):
            found = [each for each in ast.walk(statement) if isinstance(each, ast.Name) and each.id in names]
            uses += [each for each in found if isinstance(each.ctx, ast.Load)]
            names -= {each.id for each in found if isinstance(each.ctx, ast.Store)}
        return uses

    def _operator(self, use: ast.expr) -> str:
        """`*` for a factor, `+` for a term of a sum, and otherwise empty."""
        parent = self._parents[use]
        operator = parent.op if isinstance(parent, ast.BinOp | ast.AugAssign) else None
        if isinstance(operator, ast.Mult | ast.Div | ast.FloorDiv):
            is_numerator = not isinstance(operator, ast.Mult) and getattr(parent, "left", None) is use
            return "" if is_numerator else "*"
        return "+" if isinstance(operator, ast.Add | ast.Sub) else ""

    def _empty(self, node: ast.expr) -> str:
        """The empty value that suits a place which iterates or unpacks."""
        match parent := self._parents[node]:
            case ast.keyword(arg=None):
                return "{}"
            case ast.Dict() if (None, node) in zip(parent.keys, parent.values, strict=True):
                return "{}"
            case ast.For() | ast.comprehension(is_async=0) if parent.iter is node:
                return "()"
            case ast.YieldFrom() | ast.Starred():
                return "()"
        return ""

    def _declared(self, call: ast.expr, node: ast.expr, inputs: list[ast.expr]) -> list[Returned]:
        """What annotations say: that of the variable, of a callee in this file, or of the caller's result."""
        parent, tree = self._parents[node], self._source.parsed.tree
        caller = next((each for each in self._source.around(node) if isinstance(each, FUNCTIONS)), None)
        callees = [each for each in tree.body if isinstance(each, FUNCTIONS) and each.name == last_name(call)]
        written = parent.annotation if isinstance(parent, ast.AnnAssign) else None
        written = written or (callees[0].returns if callees else None)
        written = written or (caller.returns if caller and isinstance(parent, ast.Return) else None)
        if not (name := _type_name(written)):
            return []
        arguments = (each for each in ast.walk(caller.args) if isinstance(each, ast.arg)) if caller else ()
        alike = {each.arg for each in arguments if _type_name(each.annotation) == name}
        same = tuple(at for at, each in enumerate(inputs) if isinstance(each, ast.Name) and each.id in alike)
        return [Returned(name, _NEUTRAL.get(name, ""), same, ())]


def _is_not(node: ast.AST) -> TypeGuard[ast.UnaryOp]:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)


def _type_name(annotation: ast.expr | None) -> str:
    match annotation:
        case ast.Constant(value=None):
            return "None"
        case ast.Constant(value=str(text)) if text.isidentifier():
            return text
        case ast.BinOp(left=left, right=right):
            return "None" if "None" in (_type_name(left), _type_name(right)) else _type_name(left)
        case ast.Subscript(value=value):
            return last_name(value)
    return last_name(annotation) if annotation else ""


def _by_type(seen: Sequence[Returned], inputs: list[ast.expr]) -> tuple[ast.expr | None, str]:
    """The input to pass through, and the code of the neutral value. Either may be missing."""
    if not seen:
        return None, ""
    if any(each.neutral == "None" for each in seen):
        return None, "None"
    # Of several inputs of the right type, the one that came back unchanged is the one being worked on.
    unchanged = Counter(at for each in seen for at in each.equal)
    alike = [at for at in range(len(inputs)) if all(at in each.same_type for each in seen)]
    best = max(alike, key=unchanged.__getitem__, default=None)
    neutral = next((each.neutral for each in seen if each.neutral), "")
    return None if best is None or neutral == "False" else inputs[best], neutral


def _is_shortcut(holder: ast.AST) -> bool:
    """Whether it may as well be the feature itself as a refusal.

    So may a filter, which can pick out faults, and an `if` that returns early with an ordinary result.
    """
    if isinstance(holder, ast.comprehension):
        return True
    if not isinstance(holder, ast.If) or refuses(holder.body) or not isinstance(holder.body[-1], ast.Return):
        return False
    result = holder.body[-1].value
    return result is not None and ast.unparse(result) not in ("None", "False", "-1")
