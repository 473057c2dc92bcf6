"""The settings that calls of `flag`, cobra, viper and `os` declare and read."""

import re

from livepath_audit.analysis.facts import UNKNOWN, Const, Setting, Term
from livepath_audit.analysis.go.model import ANY, BASIC, Function, Results, Value
from livepath_audit.analysis.go.program import EMPTY
from livepath_audit.analysis.go.walk.expressions import typed
from livepath_audit.analysis.go.walk.literals import Literals
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.native.environment import VARIABLE_NAME
from livepath_audit.syntax.native.nodes import Syntax, field, text

FLAG_TYPE = r"(?:Bool|String|U?[iI]nt\d*|Float\d+|Duration|Count)(?:Slice|Array)?"
_READS_FLAG = re.compile(rf"Get{FLAG_TYPE}")
_STRING_FUNCTIONS = {"strings.ToLower": "lower", "strings.ToUpper": "upper", "strings.TrimSpace": "strip"}


def text_of(value: Value | None) -> str | None:
    return (
        value.term.value
        if value and isinstance(value.term, Const) and isinstance(value.term.value, str)
        else None
    )


class Settings(Literals):
    def target(self, syntax: Syntax) -> Value:
        """What is assigned to. That is no read of it."""
        if syntax.type == "identifier":
            return self.on_identifier(syntax, reads=False)
        if syntax.type == "selector_expression":
            return self.on_selector_expression(syntax, reads=False)
        if syntax.type == "unary_expression":  # A pointer to a flag stands for the flag's value.
            self.escape(pointer := self.value(field(syntax, "operand")))
            return typed(pointer.type)
        return self.value(syntax)

    def read_by_helper(self, helper: Function, values: list[Value]) -> list[Term]:
        """The result of a call such as `envOr("PORT", "80")`."""
        name, code = text_of(values[0]) if values else None, text(helper.body)[:600] if values else ""
        is_helper = re.search(r"os\.(?:Getenv|LookupEnv)\(\w", code) and not re.search(
            r"panic\(|Fatal|Exit\(", code
        )
        if not (name and VARIABLE_NAME.fullmatch(name) and is_helper and len(helper.results) == 1):
            return []
        zero = self.program.zero(field(helper.syntax, "result"), helper.file, {}, self.place)
        if zero == terms.FALSE and not values[1:] and re.search(r'!= "\w|== ""', code):
            return [UNKNOWN]  # It may be true while the variable is not set.
        return [self.program.variable(name, values[1].term if values[1:] else zero)]

    def setting(self, callee: str, name: str, values: list[Value]) -> Value | None:
        """What a call of an outside function gives, if it reads or converts a setting."""
        program, first = self.program, text_of(values[0]) if values else None
        term = values[0].term if values else UNKNOWN
        if callee in _STRING_FUNCTIONS:
            return typed(BASIC, terms.apply(_STRING_FUNCTIONS[callee], term))
        if callee in ("strconv.ParseBool", "strconv.Atoi") and term is not UNKNOWN:
            parsed = terms.choose(term, UNKNOWN, terms.FALSE if name == "ParseBool" else terms.ZERO)
            return typed(Results((typed(BASIC, parsed), typed(ANY))))
        if name in ("MarkFlagRequired", "MarkPersistentFlagRequired"):
            program.required_flags.add(first or "")
        if first is None:
            return None
        if callee == "os.Getenv":
            return typed(BASIC, program.variable(first, EMPTY))
        if callee == "os.LookupEnv":
            return typed(
                Results(tuple(typed(BASIC, program.variable(first, each)) for each in (EMPTY, terms.FALSE)))
            )
        if _READS_FLAG.fullmatch(callee) and "Flags()" in self.code:
            return typed(Results((typed(BASIC, program.flag(first)), typed(ANY))))
        is_changed = callee == "Changed" and "Flags()" in self.code
        return typed(BASIC, terms.given(f"--{first}")) if is_changed else None

    def viper(self, name: str, values: list[Value], call: Syntax) -> Value | None:
        """A key is the flag or the variable that is bound to it, or else a setting if it has a default."""
        program, key = self.program, text_of(values[0]) if values else None
        program.binds_all_flags |= name == "BindPFlags"
        if key is None:
            return None
        sources, last = program.key_sources[key.lower()], values[-1]
        if name == "BindPFlag" and (flag := re.findall(r'Lookup\("([\w.-]+)"\)', text(call))):
            sources.append(program.flag(flag[-1]))
        elif name == "BindEnv" and values[1:] and (variable := text_of(last)):
            sources.append(program.variable(variable, EMPTY))
        elif name in ("SetDefault", "Set"):
            program.key_defaults[key.lower()] = Setting(key, last.term) if name == "SetDefault" else UNKNOWN
        elif _READS_FLAG.fullmatch(name):
            return typed(BASIC, program.key(key.lower(), terms.given(key) if name == "GetBool" else UNKNOWN))
        return None
