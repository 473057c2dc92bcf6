"""The first layer of the walk through a body: literals, patterns, and code that can only be searched."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from livepath_audit.analysis.facts import UNKNOWN, Const, Node, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.flow import Flow
from livepath_audit.analysis.native.graph import BY_NAME, UNPARSED
from livepath_audit.analysis.rust.derives import tag
from livepath_audit.analysis.rust.model import Context, Function, Global, Item, Record, Type, Value
from livepath_audit.analysis.rust.names import element_of, records_in
from livepath_audit.analysis.rust.program import Program, is_followed
from livepath_audit.project.roles import Role
from livepath_audit.syntax.native.nodes import WORD, Syntax, field, parts, text
from livepath_audit.syntax.rust.grammar import paths_in
from livepath_audit.syntax.rust.items import segments

BOOL, STR, NEVER = Type("bool"), Type("str"), Type("!")
_ASSIGNED_THROUGH = re.compile(r"\*\s*(\w+)\s*(?:[-+*/%|&^]|<<|>>)?=(?!=)")
# The receiver of a method that is not known to only read, or an argument.
_LENT = re.compile(
    r"\b(\w+)\s*\.\s*(?!is_|len\b|iter\b|clone\b|as_ref|as_deref\b|as_str)\w+\s*\("
    r"|(?<=[\w>]\(|, )(\w+)\s*(?=[,)](?!\s*(?:=>|=[^=]|\|)))"
)
_ABOUT_ARGUMENTS = re.compile(r"(?i)arg|opt|flag")


def of(term: Term = UNKNOWN, kind: Type | None = None) -> Value:
    return graph.Value(term, kind)


def common_type(elements: Sequence[Value]) -> Type | None:
    """The type of a list's elements. Boxes are not seen, so one of them may stand for a trait object."""
    kinds = {each.type for each in elements}
    return kinds.pop() if len(kinds) == 1 else None


def literal(syntax: Syntax) -> Value | None:
    kind = syntax.type
    if not kind.endswith("_literal"):
        return None
    code = text(syntax)
    if kind == "boolean_literal":
        return of(Const(code == "true"), BOOL)
    if kind == "string_literal":
        return of(terms.string(code[1:-1]) if code[0] == '"' and "\\" not in code else UNKNOWN, STR)
    if kind in ("integer_literal", "negative_literal"):
        digits = re.sub(r"[iu](?:\d+|size)$|_", "", code)
        return of(terms.number(digits.lstrip("0") or "0" if digits.isdigit() else digits), Type("i64"))
    return of(kind=STR if kind == "raw_string_literal" else Type("char" if kind == "char_literal" else "f64"))


class Patterns(Flow[Type], ABC):
    def __init__(self, program: Program, context: Context, node: Node) -> None:
        super().__init__(program.graph, node)
        self.program, self.names, self.context = program, program.names, context
        self.first_row = context.first_row
        self.lists_guards = (
            not context.build.only_tests and self.graph.project.role(context.path) is not Role.TEST
        )

    @abstractmethod
    def expression(self, syntax: Syntax | None, expected: Type | None = None) -> Value:
        """Walk an expression. The caller must `release` or `hold` the closures in the result."""

    def value(self, syntax: Syntax | None, expected: Type | None = None) -> Value:
        return self.release(self.expression(syntax, expected), syntax) if syntax else of()

    def type_of(self, syntax: Syntax | None) -> Type | None:
        kind = self.names.type_of(syntax, self.context)
        if syntax:
            self.use(kind, syntax)
            self.use_written(syntax)
        return kind

    def use_written(self, syntax: Syntax) -> None:
        for record in self.names.records_named_in(syntax, self.context):
            self.reach(record.used, syntax)

    def use(self, kind: Type | None, at: Syntax) -> None:
        for record in records_in(kind):
            self.reach(record.used, at)

    def flag(self, term: Term) -> str | None:
        """The command-line flag that a string spells, in a function that deals with arguments."""
        flag = terms.flag_in(term)
        return flag if flag and (self.inlined or self._handles_arguments) else None

    @cached_property
    def _handles_arguments(self) -> bool:
        return bool(_ABOUT_ARGUMENTS.search(self.code))

    def mention(self, code: str, at: Syntax, doubt: str = UNPARSED, seen: set[str] | None = None) -> None:
        """Assume the most of tokens that cannot be followed: all that they name may be called or written."""
        seen = set() if seen is None else seen
        for mark, path, is_macro in paths_in(code):
            name = path[-1]
            if is_macro:
                for definition in () if name in seen else self.program.collector.macros.get(name, ()):
                    seen.add(name)
                    self.splice(definition, code, at)
                    self.mention(text(definition), at, doubt, seen)
                continue
            if mark == "$" and len(path) == 1:
                continue
            local = self.local(name) if not mark else None
            for variable in filter(None, [local, *self.program.fields_named(name)]):
                self.read([variable], at)
                self.graph.store(variable, UNKNOWN, self.place)
            found = [] if mark else self.names.lookup(path, self.context)
            for holder in self.names.lookup(path[:-1], self.context) if len(path) > 1 and not mark else ():
                self.use(holder.type if isinstance(holder, Record) else None, at)
            if not found and not local and path[0] not in ("std", "core", "alloc"):
                if methods := self.program.methods_named(name, dotted=mark == "."):
                    self.reach(methods, at)
                found = [] if mark == "." else self.namesakes(name)
            self.touch(found, at, doubt or ("" if self.names.lookup(path, self.context) else BY_NAME))

    def splice(self, definition: Syntax, arguments: str, at: Syntax) -> None:
        """A rule such as `avx::$name` looks its argument up somewhere else."""
        for name in dict.fromkeys(WORD.findall(arguments)) if "::$" in text(definition) else ():
            self.touch(self.namesakes(name), at, BY_NAME)
            if methods := self.program.methods_named(name):
                self.reach(methods, at)

    def namesakes(self, name: str) -> list[Item]:
        functions = (
            each for each in self.program.functions_named.get(name, ()) if not each.owner and name != "main"
        )
        return [*functions, *self.program.records_named.get(name, ())]

    def touch(self, items: Sequence[Item], at: Syntax, doubt: str) -> None:
        for item in items:
            if isinstance(item, Function):
                self.reach(self.program.address(item), at, doubt)
            elif isinstance(item, Record):
                self.reach(self.program.overwritten(item), at, doubt)
            elif isinstance(item, Global):
                self.read([item.variable], at)
                self.graph.store(item.variable, UNKNOWN, self.place)

    def matches(self, pattern: Syntax | None, value: Value) -> Term:
        """Declare a pattern's names, and give the test under which it matches."""
        if pattern is None or pattern.type in ("_", "remaining_field_pattern", "mutable_specifier"):
            return terms.TRUE
        kind, inner = pattern.type, parts(pattern)
        if constant := literal(pattern):
            flag = self.flag(constant.term)
            return terms.given(flag) if flag else terms.apply("==", value.term, constant.term)
        if kind in ("identifier", "scoped_identifier", "self", "shorthand_field_identifier"):
            return self._name_pattern(pattern, value)
        if kind == "or_pattern":
            before, tests = set(self.locals[-1]), [self.matches(each, value) for each in inner]
            for name in sorted(self.locals[-1].keys() - before):
                self.escape(graph.Value(variables=(self.locals[-1][name],)))
                self.declare(name, None, UNKNOWN)
            return terms.any_of(*tests)
        if kind in ("reference_pattern", "mut_pattern", "ref_pattern", "captured_pattern"):
            self.escape(value if "mut" in text(pattern)[:8] and kind == "ref_pattern" else of())
            return terms.all_of(*(self.matches(each, value) for each in inner))
        if kind in ("tuple_struct_pattern", "struct_pattern"):
            return self._record_pattern(pattern, inner[1:], value)
        tests = []
        for index, each in enumerate(inner):
            positional = (
                kind == "tuple_pattern"
                and value.type
                and value.type.name == "tuple"
                and ".." not in text(pattern)
            )
            item = of(kind=value.type.argument(index) if positional and value.type else None)
            tests.append(
                self.matches(
                    each,
                    of(kind=element_of(value.type))
                    if kind == "slice_pattern" and each.type == "identifier"
                    else item,
                )
            )
        return terms.all_of(*tests) if kind == "tuple_pattern" else terms.all_of(UNKNOWN, *tests)

    def _name_pattern(self, pattern: Syntax, value: Value) -> Term:
        path = segments(pattern)
        if len(path) == 1 and not path[0][:1].isupper():
            self.declare(path[0], value.type, value.term if is_followed(value.type) else UNKNOWN)
            return terms.TRUE
        found = self.names.lookup(path, self.context)
        if len(found) == 1 and isinstance(found[0], Record) and found[0].enum:
            self.reach(found[0].used, pattern)
            return terms.apply("==", value.term, tag(found[0]))
        return terms.negate(value.term) if path[-1] == "None" and not found else UNKNOWN

    def _record_pattern(self, pattern: Syntax, inner: list[Syntax], value: Value) -> Term:
        path = segments(field(pattern, "type"))
        found = [each for each in self.names.lookup(path, self.context) if isinstance(each, Record)]
        record, tests = found[0] if len(found) == 1 else None, []
        for each_record in found:
            self.reach(each_record.used, pattern)
        is_plain = not found and path[-1] in ("Some", "Ok", "Err")
        if is_plain:
            tests.append(terms.negate(value.term) if path[-1] == "Err" else terms.truth(value.term))
        elif record is None or record.enum:
            tests.append(terms.apply("==", value.term, tag(record)) if record else UNKNOWN)
        for index, each in enumerate(inner):
            name, target = str(index) if ".." not in text(pattern) else "", each
            if each.type == "field_pattern":
                name, target = (
                    text(field(each, "name")),
                    field(each, "pattern") or field(each, "name") or each,
                )
            if is_plain:
                wraps = value.type and value.type.name in ("Option", "Result") and not value.type.record
                tests.append(
                    self.matches(
                        target,
                        of(kind=value.type.argument(path[-1] == "Err") if wraps and value.type else None),
                    )
                )
                continue
            member = record.fields.get(name) if record else None
            variables = (member.variable,) if member else self.program.fields_named(name)
            self.read(variables, each)
            tests.append(
                self.matches(target, of(member.variable.term, member.variable.type) if member else of())
            )
            # The name may be a mutable reference into the value.
            if not self._changed_names.isdisjoint(WORD.findall(text(target)[:200])):
                self.escape(graph.Value(variables=variables))
        return terms.all_of(*tests)

    @cached_property
    def _changed_names(self) -> set[str]:
        """The names through which this function may write, if they are references."""
        lent = _LENT.findall(self.code) if re.search(r"mut\b", self.code) else []
        return {*_ASSIGNED_THROUGH.findall(self.code), *(name for pair in lent for name in pair)}
