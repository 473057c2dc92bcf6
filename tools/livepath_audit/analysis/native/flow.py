"""The state of a walk through one body: the current place, and the local variables in scope."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from typing import ClassVar, Generic, TypeGuard, TypeVar

from livepath_audit.analysis.facts import UNKNOWN, Branch, Guard, GuardKind, Node, Place, Slot, Store, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.graph import Callee, Graph, T, Value, Variable
from livepath_audit.syntax.native.nodes import Syntax, arms_of, one_line, text

Result = TypeVar("Result")

# Past this depth of syntax, code is only searched for names. It also bounds the depth of terms.
_MOST_DEPTH = 600
_LONGEST_INLINED = 1500
_MOST_INLINED = 3


class Flow(ABC, Generic[T]):
    """Where a walk stands in a body. Each fact that it adds is attached to the current place."""

    # Finds the words that show a function to deal with command-line arguments.
    ABOUT_ARGUMENTS: ClassVar[re.Pattern[str]]

    def __init__(self, graph: Graph, node: Node, lines: Sequence[int] | None = None) -> None:
        self.graph = graph
        self.node = node
        self.place: Place = node
        self.result: Slot | None = None
        self.returns: T | None = None
        self.locals: list[dict[str, Variable[T]]] = [{}]
        # The source line of each row, where expanding macros has moved them.
        self.lines = lines
        # The row at which the fragment being walked starts, if it was parsed on its own.
        self.first_row = 0
        self.depth = 0
        # True while a body is walked again, for its result in one caller. It then adds no edges or guards.
        self.inlined = False
        self.nesting = 0
        self.lists_guards = True
        # The function being walked, and how many ways out of it were seen so far.
        self.body: Syntax | None = None
        self.exits = 0

    @cached_property
    def code(self) -> str:
        return text(self.body)

    def line(self, syntax: Syntax, end: bool = False) -> int:
        row = (syntax.end_point if end else syntax.start_point)[0] + self.first_row
        return self.lines[min(row, len(self.lines) - 1)] if self.lines else row + 1

    @abstractmethod
    def give_up(self, syntax: Syntax) -> None:
        """Assume the most of code that cannot be followed: it may return, and use all that it names."""

    def descend(self, syntax: Syntax | None, visit: Callable[[Syntax], Result]) -> Result | None:
        """Visit nested code, unless it is too deep or too broken for more than a search for names."""
        if syntax is None:
            return None
        if self.depth > _MOST_DEPTH or syntax.is_error:
            self.give_up(syntax)
            return None
        for child in syntax.children if syntax.has_error else ():
            if child.is_error:
                self.give_up(child)
        self.depth += 1
        result = visit(syntax)
        self.depth -= 1
        return result

    def reach(self, target: Node, at: Syntax, doubt: str = "") -> None:
        """Add an edge from the current place. A doubt says why it is only possible."""
        if not self.inlined:
            self.graph.edge(self.place, target, self.line(at), doubt)

    def when(self, test: Term, at: Syntax, written: bool = True) -> Place:
        """The part of the current place that runs if `test` is true."""
        if test is UNKNOWN or test == terms.TRUE:
            return self.place
        branch = Branch(self.place, test, self.line(at), written and not self.inlined and self.lists_guards)
        if branch.written:
            self.graph.facts.branches.append(branch)
        return branch

    def assume(self, test: Term, at: Syntax) -> None:
        """From here on the code runs only if `test` is true. Reports list no branch for it."""
        self.place = self.when(test, at, written=False)

    @contextmanager
    def inside(self, place: Place | None = None) -> Iterator[None]:
        """Walk a nested scope, which runs at `place` or else at the current place."""
        outer, self.place = self.place, place or self.place
        self.locals.append({})
        yield
        self.locals.pop()
        self.place = outer

    def only_if(self, test: Term, at: Syntax) -> AbstractContextManager[None]:
        """Walk a nested scope that runs only if `test` is true. Reports list no branch for it."""
        return self.inside(self.when(test, at, written=False))

    def arms(
        self, conditional: Syntax, test: Term, refusing: Sequence[bool]
    ) -> Iterator[tuple[Syntax | None, Term]]:
        """Stand in each arm of an `if` in turn, and give it with the test under which it runs."""
        for index, (arm, holds) in enumerate(
            zip(arms_of(conditional), (test, terms.negate(test)), strict=True)
        ):
            # A run that is refused is no run, so what passes the refusal counts as the default.
            is_default, written = refusing[1 - index], arm is not None and not refusing[index]
            with self.inside(None if is_default else self.when(holds, arm or conditional, written)):
                yield arm, holds

    def short_circuit(self, operator: str, left: Term, right: Callable[[], Term], at: Syntax) -> Term:
        """The value of `&&` or `||`. `right` walks the operand that may be skipped."""
        with self.only_if(left if operator == "&&" else terms.negate(left), at):
            return (terms.all_of if operator == "&&" else terms.any_of)(left, right())

    @cached_property
    def _handles_arguments(self) -> bool:
        return self.inlined or bool(self.ABOUT_ARGUMENTS.search(self.code))

    def flag_among(self, *operands: Term) -> str | None:
        """The flag that a command-line argument is compared with here."""
        flags = [flag for term in operands if (flag := terms.flag_in(term))]
        return flags[0] if len(flags) == 1 and self._handles_arguments else None

    def flag_test(self, operator: str, left: Term, right: Term) -> Term | None:
        """The value of a comparison such as `argument == "--draft"`. None for any other."""
        if operator in ("==", "!=") and (flag := self.flag_among(left, right)):
            return terms.given(flag) if operator == "==" else terms.negate(terms.given(flag))
        return None

    @contextmanager
    def fragment(self, at: Syntax) -> Iterator[None]:
        """Walk a tree that was parsed from the text of `at`."""
        outer = self.first_row
        self.first_row += at.start_point[0]
        yield
        self.first_row = outer

    @contextmanager
    def closure(self, at: Syntax, separator: str = "::") -> Iterator[Node]:
        """Walk the body of a closure, which runs only once something reaches the node."""
        name = self.node.name.removesuffix(separator + "<lambda>") + separator + "<lambda>"
        node = Node(name, self.node.path, self.line(at), self.line(at, True), self.graph.language, "lambda")
        outer = self.node, self.result, self.returns
        self.node, self.result, self.returns = node, None, None
        with self.inside(node):
            yield node
        self.node, self.result, self.returns = outer

    def inlinable(self, body: Syntax | None) -> TypeGuard[Syntax]:
        """Whether a body is short enough to walk again for one caller."""
        return body is not None and len(body.text or b"") <= _LONGEST_INLINED and self.nesting < _MOST_INLINED

    def begin(self, function: Callee[T]) -> None:
        """Make this the walk of a function's body."""
        self.body, self.result, self.returns = function.syntax, function.result, function.returns

    def inline_into(self, caller: "Flow[T]", callee: Callee[T]) -> None:
        """Make this the walk that finds what one call returns."""
        self.place, self.depth, self.nesting = caller.place, caller.depth, caller.nesting + 1
        self.inlined, self.body, self.returns = True, callee.syntax, callee.returns
        self.result = Slot(callee.node.name, "result", callee.node.path, callee.node.line)

    def local(self, name: str) -> Variable[T] | None:
        for scope in reversed(self.locals):
            if name in scope:
                return scope[name]
        return None

    def declare(self, name: str, kind: T | None, initial: Term | None, fixed: bool = False) -> Variable[T]:
        """Add a local. `initial` is None when it is assigned later."""
        variable = Variable(name, kind, path=self.node.path, line=self.node.line)
        if initial is not None and fixed and not isinstance(initial, Slot):
            variable.term = initial
        elif initial is not UNKNOWN:
            variable.term = Slot(name, "variable", variable.path, variable.line)
            if initial is not None:
                self.store(variable, initial)
        self.locals[-1][name] = variable
        return variable

    def read(self, variables: Sequence[Variable[T]], at: Syntax) -> None:
        """Reading a variable reaches its initialiser, and the functions that it holds."""
        for variable in variables:
            if variable.reads is not None:
                if not self.inlined and not (variable.reads and variable.reads[-1][0] is self.place):
                    variable.reads.append((self.place, self.line(at)))
            elif variable.contents:
                self.reach(variable.contents, at)

    def store(self, variable: Variable[T], term: Term) -> None:
        self.graph.store(variable, term, self.place)

    def escape(self, value: Value[T]) -> None:
        """The variables behind `value` may be written in a way that is not followed."""
        for variable in value.variables:
            self.store(variable, UNKNOWN)

    def increment(self, value: Value[T]) -> None:
        """An increment is a write that is not followed, and makes a field or global a counter."""
        self.escape(value)
        if len(value.variables) == 1 and (counter := value.variables[0]).reads is not None:
            counter.increments = counter.increments or []
            counter.increments.append(self.place)

    def escape_functions(self, value: Value[T], at: Syntax) -> Value[T]:
        """The functions in `value` go where they are not followed, so they count as called from here."""
        for target in value.targets:
            self.reach(target.node, at, target.doubt)
        value.targets = ()
        return value

    def store_functions(self, variable: Variable[T], value: Value[T], at: Syntax) -> None:
        """The functions in `value` are reached when the variable is read, once this place has run."""
        for target in () if self.inlined else value.targets:
            contents = self.graph.contents(variable)
            self.graph.edge(contents, target.node, self.line(at), target.doubt, (self.place,))

    def add_return(self, term: Term) -> None:
        """Add a value to those that the function may return."""
        self.exits += 1
        if self.result:
            self.graph.facts.stores.append(Store(self.result, term, self.place))

    def guard(self, kind: GuardKind, at: Syntax, code: str, place: Place | None = None) -> None:
        """List a guard at the current place. `code` is how reports quote it."""
        if self.lists_guards and not self.inlined:
            line = self.line(at)
            end = max(line, self.line(at, True))
            self.graph.facts.guards.append(Guard(kind, place or self.place, line, end, one_line(code)))
