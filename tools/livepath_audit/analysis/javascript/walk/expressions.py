"""Names, properties, literals and operators."""

import re
from functools import partial

from livepath_audit.analysis.facts import UNKNOWN, Apply, Branch, Const, Node, Term
from livepath_audit.analysis.javascript.flow.constants import constant_of
from livepath_audit.analysis.javascript.flow.escapes import NOT_FOLLOWED
from livepath_audit.analysis.javascript.flow.values import (
    ANY_KEY,
    ANYTHING,
    NOTHING,
    NULL,
    OUTSIDE,
    SOME_PRIMITIVE,
    UNDEFINED,
    At,
    Function,
    Level,
    Obj,
    Outside,
    Ref,
    Value,
    fixed,
    primitive,
    vague,
)
from livepath_audit.analysis.javascript.walk.paths import NAMES_A_SOURCE, RUNS_A_SOURCE, Paths, names_a_folder
from livepath_audit.analysis.javascript.walk.state import is_nullish
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.javascript.grammar import unwrapped
from livepath_audit.syntax.javascript.names import key_of
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text

_STRING_WORD = re.compile(r"""["'`]([A-Za-z_$][\w$]*)["'`]""")
_MOST_CHOICES = 20


class Expressions(Paths):
    def operand(self, syntax: Syntax | None) -> Value:
        """An expression that is called, or whose property is read. It is not passed on."""
        node = unwrapped(syntax)
        if node is not None and node.type == "identifier":
            return self.named(text(node))
        return (
            self._member(node)
            if node is not None and node.type == "member_expression"
            else self.value(syntax)
        )

    def named(self, name: str) -> Value:
        binding = self.scope.get(name)
        return self.read_binding(binding) if binding else self.program.global_named(name)

    def on_identifier(self, syntax: Syntax) -> Value:
        binding = self.scope.get(name := text(syntax))
        if self.function and syntax in self.function.returned:
            return Value(NOTHING.cell, self.named(name).term)
        return self.handed_on(self.named(name)) if binding and binding.is_top else self.named(name)

    def on_this(self, syntax: Syntax) -> Value:
        return vague(self.this)

    def on_meta_property(self, syntax: Syntax) -> Value:
        return fixed(Outside("import.meta")) if text(syntax).startswith("import") else ANYTHING

    def on_number(self, syntax: Syntax) -> Value:
        return primitive(constant_of(syntax))

    def on_null(self, syntax: Syntax) -> Value:
        return Value(NOTHING.cell, constant_of(syntax))

    def on_string(self, syntax: Syntax) -> Value:
        for each in parts(syntax) if syntax.type == "template_string" else ():
            if each.type == "template_substitution":
                self.program.watch(self.value(first_part(each)), partial(self._as_text, self.at(each)))
        if NAMES_A_SOURCE.fullmatch(re.sub(r"\$\{[^}]*\}", "*", text(syntax)[1:-1][:300])):
            self.note_path(syntax)
        elif RUNS_A_SOURCE.match(text(syntax), 1):
            self.note_command(syntax)
        elif names_a_folder(syntax):
            self.note_path(syntax, may_be_folder=True)
        return primitive(constant_of(syntax))

    def _as_text(self, at: At, ref: Ref) -> None:
        """A function that is written into a string is sent somewhere to be run."""
        if isinstance(ref.thing, Function) and ref.thing.path == self.file.path and not ref.doubt:
            self.program.escape_ref(at, Level.KEPT, NOT_FOLLOWED, ref)

    def on_member_expression(self, syntax: Syntax) -> Value:
        binding = (
            self.scope.get(text(source))
            if (source := field(syntax, "object")) and not source.child_count
            else None
        )
        return self.handed_on(self._member(syntax)) if binding and binding.is_top else self._member(syntax)

    def _member(self, syntax: Syntax) -> Value:
        source, name = field(syntax, "object"), field(syntax, "property")
        return self._optional(
            syntax, self.program.load(self.operand(source), text(name), self.at(name or syntax))
        )

    def _optional(self, access: Syntax, value: Value) -> Value:
        """`a?.b` is also undefined where `a` is."""
        is_optional = b"?." in (access.text or b"")[-200:] and value.term is not UNKNOWN
        return Value(value.cell, terms.either([value.term, UNDEFINED])) if is_optional else value

    def on_subscript_expression(self, syntax: Syntax) -> Value:
        source, index, at = self.operand(field(syntax, "object")), field(syntax, "index"), self.at(syntax)
        key, term = self.key(index)
        if key != ANY_KEY:
            return self._optional(syntax, self.program.load(source, key, at))
        if isinstance(term, Const):
            return self.program.load_any(source, at, str.isdigit if isinstance(term.value, int) else None)
        glob = self.pattern_of(index)
        fits = (
            re.compile(".*".join(map(re.escape, glob.split("*")[:5]))).match
            if "*" in glob and glob.strip("*")
            else None
        )
        if syntax.parent and syntax.parent.type == "call_expression":
            self.program.watch(source, partial(self._any_method, at, glob))
        table = source.cell.refs[0].thing if source.cell.is_fixed and source.cell.refs else None
        if isinstance(table, Obj) and table.kind == "plain" and term is not UNKNOWN:
            return self._chosen(table, term, at)
        return self.program.load_any(source, at, fits)

    def _any_method(self, at: At, glob: str, ref: Ref) -> None:
        """A computed method of an unknown object may be any that the file spells in a string."""
        for word in _STRING_WORD.findall(self.file.code) if ref.thing == OUTSIDE else ():
            for name in {word, glob.replace("*", word), glob.replace("*", word[0].upper() + word[1:])}:
                self.program.name_is_used(name, at)

    def _chosen(self, table: Obj, key: Term, at: At) -> Value:
        """An entry of a table, which can be called only if the key can be its name."""
        program, result = self.program, vague(self.program.variable())
        self.program.wanted.append(key)

        def offer(name: str, value: Value) -> None:
            is_word = re.fullmatch(r"(?!true$|false$|null$|undefined$)[A-Za-z][\w-]*", name)
            choice = Branch(at.place, Apply("==", (key, Const(name))), at.line, False)

            def take(ref: Ref) -> None:
                is_top = isinstance(ref.need, Node) and ref.need.kind == "module"
                is_choice = is_word and is_top and len(table.fields) <= _MOST_CHOICES
                program.add(result.cell, ref._replace(need=choice) if is_choice else ref)

            program.watch(
                program.load(fixed(table), name[4:], at) if name.startswith("get ") else value, take
            )

        program.watch_fields(table, offer)
        return result

    def key(self, index: Syntax | None) -> tuple[str, Term]:
        """The name of a computed property, which is ANY_KEY if it is not known, and its term."""
        if re.fullmatch(r"Symbol\.\w+", code := text(index)[:50]):
            return code, UNKNOWN
        term = self.value(index).term
        return (term.value if isinstance(term, Const) and isinstance(term.value, str) else ANY_KEY), term

    def property_name(self, key: Syntax | None) -> str:
        name = key_of(key)
        return self.key(first_part(key))[0] if name is None else name

    def on_binary_expression(self, syntax: Syntax) -> Value:
        operator, left = text(field(syntax, "operator")), self.value(field(syntax, "left"))
        if operator in ("&&", "||", "??"):
            return self._logical(operator, left, field(syntax, "right"), syntax)
        right = self.value(field(syntax, "right"))
        if operator in ("===", "==", "!==", "!="):
            same = self.equality(left.term, right.term, is_strict=len(operator) == 3)
            return primitive(same if operator[0] == "=" else terms.negate(same))
        return (
            primitive(terms.apply(operator, left.term, right.term))
            if operator in terms.COMPARISONS
            else SOME_PRIMITIVE
        )

    def equality(self, left: Term, right: Term, is_strict: bool = True) -> Term:
        flag = terms.flag_spelt(left) or terms.flag_spelt(right)
        if flag and self.ABOUT_ARGUMENTS.search(self.file.code):
            return terms.given(flag)
        if not is_strict and (right in (NULL, UNDEFINED) or left in (NULL, UNDEFINED)):
            return is_nullish(left if right in (NULL, UNDEFINED) else right)
        is_word = isinstance(right, Const) and isinstance(right.value, str) and right.value.isalpha()
        return self.program.settings.equals(left, right) if is_strict or is_word else UNKNOWN

    def _logical(self, operator: str, left: Value, other: Syntax | None, at: Syntax) -> Value:
        goes_on = (
            left.term
            if operator == "&&"
            else terms.negate(left.term)
            if operator == "||"
            else is_nullish(left.term)
        )
        with self.only_if(goes_on, at):
            right = self.value(other)
        if operator == "??":
            term = terms.choose(goes_on, right.term, left.term)
        elif left.term is UNKNOWN and right.term is UNKNOWN:
            term = UNKNOWN
        elif operator == "||" and terms.are_flags(left.term, right.term):
            term = terms.any_of(left.term, right.term)
        else:
            term = Apply("and" if operator == "&&" else "or", (left.term, right.term))
        return Value(right.cell, term) if operator == "&&" else self.program.union([left, right], term)

    def on_ternary_expression(self, syntax: Syntax) -> Value:
        test, arms = self.value(field(syntax, "condition")).term, []
        for name, holds in (("consequence", test), ("alternative", terms.negate(test))):
            with self.inside(self.when(holds, field(syntax, name) or syntax, written=False)):
                arms.append(self.value(field(syntax, name)))
        return self.program.union(arms, terms.choose(test, arms[0].term, arms[1].term))

    def on_await_expression(self, syntax: Syntax) -> Value:
        return self.value(first_part(syntax))

    def on_yield_expression(self, syntax: Syntax) -> Value:
        value = self.value(first_part(syntax))
        is_delegated = any(each.type == "*" for each in syntax.children)
        if self.yields:
            self.program.watch(
                self.program.elements(value, self.at(syntax)) if is_delegated else value, self.yields.cell
            )
        return ANYTHING

    def on_sequence_expression(self, syntax: Syntax) -> Value:
        return [ANYTHING, *map(self.value, parts(syntax))][-1]

    def on_spread_element(self, syntax: Syntax) -> Value:
        return self.program.elements(self.value(first_part(syntax)), self.at(syntax))

    def on_array(self, syntax: Syntax) -> Value:
        items = [NOTHING, *map(self.value, parts(syntax))]
        return self.program.array_of(self.program.union(items, UNKNOWN), self.at(syntax))
