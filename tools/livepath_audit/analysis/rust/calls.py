"""The third layer of the walk: paths, calls and macros."""

import re
from abc import abstractmethod

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Term
from livepath_audit.analysis.native import graph, terms
from livepath_audit.analysis.native.graph import BY_NAME, Target
from livepath_audit.analysis.rust.attributes import Build, restricted
from livepath_audit.analysis.rust.derives import tag
from livepath_audit.analysis.rust.library import Library
from livepath_audit.analysis.rust.model import Alias, Function, Global, Impl, Item, Record, Type, Value
from livepath_audit.analysis.rust.names import TRANSPARENT
from livepath_audit.analysis.rust.patterns import BOOL, NEVER, STR, common_type, of
from livepath_audit.analysis.rust.program import is_followed
from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text
from livepath_audit.syntax.rust.grammar import macro_arguments, parse_block
from livepath_audit.syntax.rust.guards import CHECKS, PANICS, is_check_macro
from livepath_audit.syntax.rust.items import segments

PATHS = frozenset({"identifier", "scoped_identifier", "generic_function", "self"})
_FORMATS = re.compile(
    r"e?print(?:ln)?|format(?:_args)?|write(?:ln)?|anyhow|dbg|trace|debug|info|warn|error|vec"
)
_STANDARD = ("std", "core", "alloc")
_ONE_OF_SEVERAL = "one of several implementations that fit"


class Calls(Library):
    @abstractmethod
    def inline(self, function: Function, arguments: list[Value]) -> Term | None:
        """The result of a short function for these arguments in particular."""

    def resolve(self, syntax: Syntax) -> tuple[list[Item], str]:
        """The items that a path means, and the doubt if they were only found by name."""
        plain = field(syntax, "function") if syntax.type == "generic_function" else syntax
        for argument in parts(field(syntax, "type_arguments")):
            self.type_of(argument)
        path, prefix = segments(plain), field(plain, "path")
        holder = self.type_of(prefix) if prefix else None
        found = self.names.lookup(path, self.context) or self.names.members(holder, path[-1])
        if prefix and (trait := field(next(iter(parts(prefix)), None), "alias")):
            named = segments(trait)[-1]
            found = [each for each in found if not isinstance(each, Function) or _trait_of(each) == named]
            found = found or self.names.members(self.type_of(trait), path[-1])
        found = [each for each in found if isinstance(each, Function | Global | Record | Alias)]
        is_standard = path[0] in _STANDARD or (len(path) == 2 and path[0] in TRANSPARENT)
        if found or is_standard or path[-1] in ("Some", "None", "Ok", "Err"):
            return found, ""
        imported = self.context.module.imports.get(path[0], [(path[0] if prefix else "self",)])[0]
        if prefix and (holder is None or holder.record or holder.name[0] in "?<" or holder.name[0].isupper()):
            is_outside = holder and holder.name[0] != "?" and path[0] not in ("crate", "super")
            is_outside = is_outside and not self.program.records_named.get(path[-2])
            foreign = bool(imported[0] in _STANDARD or is_outside or (holder and holder.record))
            if methods := self.program.methods_named(path[-1], foreign):
                self.reach(methods, syntax)
        is_own = imported[0] in ("crate", "self", "super") or bool(
            self.names.lookup(imported[:1], self.context)
        )
        return self.namesakes(path[-1]) if is_own and not (holder and holder.record) else [], BY_NAME

    def path(self, syntax: Syntax) -> Value:
        if syntax.type in ("identifier", "self") and (local := self.local(text(syntax).removeprefix("r#"))):
            self.read([local], syntax)
            return graph.Value(local.term, local.type, (local,))
        found, doubt = self.resolve(syntax)
        if constants := [each.variable for each in found if isinstance(each, Global)]:
            self._read_constant(segments(syntax)[-1], found, syntax)
            in_trait = any(isinstance(each, Global) and "Self" in each.context.generics for each in found)
            term = UNKNOWN if in_trait else terms.either(each.term for each in constants)
            return graph.Value(term, constants[0].type if len(constants) == 1 else None, tuple(constants))
        records = [each for each in found if isinstance(each, Record)]
        if len(records) == 1 and not records[0].fields and not doubt:
            self.reach(records[0].built, syntax)
            return of(tag(records[0]) if records[0].enum else UNKNOWN, records[0].type)
        self.touch(records, syntax, doubt)
        if not found and segments(syntax)[-1] == "None":
            return of(terms.NULL, Type("Option"))
        targets = tuple(
            Target(self.program.address(each), doubt) for each in found if isinstance(each, Function)
        )
        return graph.Value(OBJECT if targets else UNKNOWN, None, (), targets)

    def _read_constant(self, name: str, found: list[Item], at: Syntax) -> None:
        """A trait's constant stands for that of each implementation."""
        for item in (each for each in found if isinstance(each, Global)):
            self.read([item.variable], at)
            own = item.context.generics.get("Self")
            for trait in own.traits if isinstance(own, Type) else ():
                members = (each for impl in trait.impls for each in impl.members.get(name, ()))
                self.read([each.variable for each in members if isinstance(each, Global)], at)

    def _note_guard(self, at: Syntax, *names: str) -> None:
        if self.graph.project.config.guards and self.graph.is_guard_call(*names):
            self.guard("call", at, text(at))

    def call(self, syntax: Syntax, expected: Type | None) -> Value:
        callee = field(syntax, "function")
        arguments = [each for each in parts(field(syntax, "arguments")) if each.type != "attribute_item"]
        inner = field(callee, "function") if callee and callee.type == "generic_function" else callee
        if callee and inner and inner.type == "field_expression":
            written = [self.type_of(each) for each in parts(field(callee, "type_arguments"))]
            result, name = self._method_call(syntax, inner, arguments), text(field(inner, "field"))
            if written and result.type is None and name in ("parse", "collect"):
                result.type = written[0] if name == "collect" else Type("Result", None, (written[0],))
            return result
        if callee is None or callee.type not in PATHS or self.local(text(callee)):
            self.value(callee)
            for argument in arguments:
                self.value(argument)
            return of()
        found, doubt = self.resolve(callee)
        functions = [each for each in found if isinstance(each, Function)]
        self._note_guard(syntax, "::".join(segments(callee)), *(each.node.name for each in functions))
        if functions:
            holder = self.names.type_of(field(inner, "path"), self.context)
            return self._invoke(functions, holder, [], arguments, syntax, doubt)
        self._read_constant("", found, syntax)
        given = [self.value(each) for each in arguments]
        records = [each for each in found if isinstance(each, Record)]
        if len(records) == 1 and not doubt:
            self.reach(records[0].built, syntax)
            for member, value in zip(records[0].fields.values(), given, strict=False):
                self.graph.store(member.variable, value.term, self.place)
            return of(tag(records[0]) if records[0].enum else UNKNOWN, records[0].type)
        self.touch(records, syntax, doubt)
        holder = self.names.type_of(field(inner, "path"), self.context)
        if (
            holder
            and holder.record
            and segments(callee)[-1] in ("default", "parse", "parse_from", "from_args")
        ):
            return of(kind=holder)  # Derived.
        return self.library_call(segments(callee), given, expected)

    def _invoke(
        self,
        functions: list[Function],
        holder: Type | None,
        given: list[Value],
        arguments: list[Syntax],
        at: Syntax,
        doubt: str,
    ) -> Value:
        wanted = [each.type for each in functions[0].parameters[len(given) :]] if len(functions) == 1 else []
        given = given + [
            self.value(each, wanted[i] if i < len(wanted) else None) for i, each in enumerate(arguments)
        ]
        if len(functions) > 1 and all(
            isinstance(each.owner, Impl) and each.owner.trait_name for each in functions
        ):
            fitting = [each for each in functions if _fits(each, given)]
            functions = fitting or functions
            if len({(_trait_of(f), text(field(f.syntax, "parameters"))) for f in functions}) > 1:
                doubt = doubt or _ONE_OF_SEVERAL
        results: list[Term] = []
        for function in functions:
            # On a known type, a trait's own method is the default that the type left in force.
            through_trait = function.dispatch if not (holder and holder.record and function.body) else None
            self.reach(through_trait or function.entry, at, doubt)
            self.use(function.returns, at)
            for parameter, value in zip(function.parameters, given, strict=False):
                self.graph.store(parameter, value.term, self.place)
            if function.receiver == "&mut self" and given:
                self.escape(given[0])
            followed = function.body and not through_trait and is_followed(function.returns)
            named = followed and any(self._names_setting(each.term) for each in given)
            results.append(
                (named and self.inline(function, given)) or (function.result if followed else UNKNOWN)
            )
        passed = [each.type for each in given]
        kinds = {self.names.result_type(each, holder, passed) for each in functions}
        kind = kinds.pop() if len(kinds) == 1 and not doubt else None
        returns_self = functions[0].dispatch and text(field(functions[0].syntax, "return_type")) == "Self"
        return of(terms.either(results) if kind else UNKNOWN, holder or kind if returns_self else kind)

    def _names_setting(self, term: Term) -> bool:
        return bool(terms.flag_in(term) or re.fullmatch(r"[A-Z][A-Z0-9_]{2,}", terms.content_of(term) or ""))

    def through_deref(self, kind: Type | None) -> Type | None:
        for impl in kind.record.impls if kind and kind.record else ():
            for target in impl.members.get("Target", ()) if impl.trait_name == "Deref" else ():
                if isinstance(target, Alias):
                    return self.names.type_of(field(target.syntax, "type"), target.context)
        return None

    def _method_call(self, syntax: Syntax, callee: Syntax, arguments: list[Syntax]) -> Value:
        member = field(callee, "field") or callee
        name = text(member).removeprefix("r#")
        subject = field(callee, "value")
        receiver = self.counted(subject) if name == "fetch_add" else self.value(subject)
        kind = receiver.type
        methods = self.names.methods(kind, name)
        if not methods and (target := self.through_deref(kind)):
            methods, kind = self.names.methods(target, name), target
        self._note_guard(syntax, name, *(each.node.name for each in methods))
        if methods:
            return self._invoke(
                methods, kind, [receiver if kind is receiver.type else of()], arguments, member, ""
            )
        kind = receiver.type
        is_foreign = (
            kind is not None
            and not kind.record
            and kind.name[0] != "?"
            and kind.name not in self.program.records_named
        )
        is_derived = bool(kind and kind.record and name in ("clone", "to_string", "eq", "cmp", "into", "fmt"))
        if junction := self.program.methods_named(name, is_foreign or is_derived, dotted=True):
            self.reach(junction, member)
            if any(each.receiver == "&mut self" for each in self.program.functions_named[name]):
                self.escape(receiver)
        if name == "to_string":
            self.displayed(receiver, member)
        return self.library_method(receiver, name, arguments, syntax)

    @abstractmethod
    def counted(self, syntax: Syntax | None) -> Value:
        """An expression that is only written to, which is no read."""

    def displayed(self, value: Value, at: Syntax) -> None:
        for impl in value.type.record.impls if value.type and value.type.record else ():
            if impl.trait_name == "Display":
                self.touch(impl.members.get("fmt", ()), at, "")

    def macro(self, syntax: Syntax, expected: Type | None) -> Value:
        name, tokens = segments(field(syntax, "macro"))[-1], part(syntax, "token_tree")
        if tokens is None:
            return of()
        code, definitions = text(tokens)[1:-1], self.program.collector.macros.get(name, [])
        self._note_guard(syntax, name)
        # Macros are looked up by name, and some test module elsewhere often has a `matches` of its own.
        source = self.program.collector.sources.get(self.context.path, "")
        own = [] if name == "matches" and "macro_rules! matches" not in source else definitions
        if is_check_macro(name, own):
            self.guard("refusal", syntax, text(syntax))
        if name == "cfg":
            enabled = self.context.module.target.package.enabled
            return of(restricted(Build(), code, enabled, self.program.collector.testing).condition, BOOL)
        for definition in definitions:
            self.splice(definition, code, syntax)
            rules = [each for each in parts(definition) if each.type == "macro_rule"]
            doubt = "" if len(rules) == 1 else f"one of the rules of {name}! names it"
            self.mention(" ".join(text(field(each, "right")) for each in rules), syntax, doubt, {name})
        is_plain = not definitions and (_FORMATS.fullmatch(name) or CHECKS.fullmatch(name) or name in PANICS)
        if name == "bail" or name.startswith("ensure"):
            self.give_back(UNKNOWN if definitions else terms.NULL)
        elif not is_plain and name != "matches":
            self.give_back(UNKNOWN)  # It may hide a `return`.
        if name == "matches" and not definitions and (tested := self._matches_macro(tokens)):
            return tested
        given = self._macro_arguments(code, tokens, bool(is_plain))
        if given is None or not (is_plain or name in ("stringify", "concat", "env", "include_str")):
            # Other macros may write to what they are given, or take a method's name.
            self.mention(code, syntax, f"the macro {name}! is given its name")
        if name in ("write", "writeln") and (writers := self.program.methods_named("write_fmt", dotted=True)):
            self.reach(writers, syntax)
        if name == "vec" and not definitions:
            listed = Type("Vec", None, (common_type(given or []),))
            return of(UNKNOWN if code.strip() else terms.EMPTY, expected or listed)
        return of(kind=NEVER if name in PANICS else STR if name == "format" else None)

    def _macro_arguments(self, code: str, tokens: Syntax, is_plain: bool) -> list[Value] | None:
        if (fragment := macro_arguments(tokens)) is None:
            return None
        block = fragment.root
        with self.fragment(tokens), self.inside(self.place):
            written = parts(block) if block.type == "arguments" else [block]
            # In a format string's arguments, `name = value` assigns nothing.
            written = [
                field(e, "right") or e if is_plain and e.type == "assignment_expression" else e
                for e in written
            ]
            given = [self.value(each) for each in written]
            if is_plain and re.search(r"\{\w*\}", code) and "?}" not in code:
                captured = [self.local(each) for each in re.findall(r"\{(\w+)\}", code)]
                for value in (*given, *(of(kind=each.type) for each in captured if each)):
                    self.displayed(value, block)
        return given

    def _matches_macro(self, tokens: Syntax) -> Value | None:
        comma = part(tokens, ",")
        if comma is None:
            return None
        code, split = tokens.text or b"", comma.start_byte - tokens.start_byte
        subject, pattern = code[1:split].decode(), code[split + 1 : -1].decode().rstrip().rstrip(",")
        block = parse_block(f"match ({subject}) {{ {pattern} => true, _ => false }}")
        with self.fragment(tokens), self.inside(self.place):
            lists_guards, self.lists_guards = self.lists_guards, False
            result = self.value(block) if block else None
            self.lists_guards = lists_guards
        return result


def _trait_of(function: Function) -> str:
    return function.owner.trait_name if isinstance(function.owner, Impl) else ""


def _fits(function: Function, given: list[Value]) -> bool:
    pairs = zip(function.parameters, given, strict=False)
    return all(
        not (p.type and v.type and v.type.record) or p.type.record is v.type.record or p.type.name[0] == "?"
        for p, v in pairs
    )
