"""Where a walk stands, and what happens when a value goes somewhere."""

import re
from abc import abstractmethod
from collections.abc import Sequence

from livepath_audit.analysis.facts import OBJECT, UNKNOWN, Node, Setting, Slot, Store, Term
from livepath_audit.analysis.go.model import (
    ANY,
    BASIC,
    Container,
    File,
    Foreign,
    Function,
    Global,
    Named,
    Signature,
    Type,
    TypeParameter,
    Value,
    Variable,
    is_standard,
)
from livepath_audit.analysis.go.program import Kept, Program
from livepath_audit.analysis.go.standard import DECODES, PRINTS, TAKES_DATA
from livepath_audit.analysis.native.flow import Flow
from livepath_audit.analysis.native.graph import UNPARSED
from livepath_audit.project.roles import Role
from livepath_audit.syntax.go.grammar import bare
from livepath_audit.syntax.native.nodes import WORD, Syntax, text


class State(Flow[Type]):
    ABOUT_ARGUMENTS = re.compile(r"\b[Aa]rg[sv]?\b")

    def __init__(self, program: Program, file: File, node: Node) -> None:
        super().__init__(program.graph, node)
        self.program, self.file, self.lists_guards = program, file, file.lists_guards
        # The type parameters, and the types that the function declares.
        self.types: dict[str, Type] = {}
        self.signature = Signature((), ())
        self.results: list[Slot] = []
        self.iota = 0
        # The locals that were given the result of one of the tree's own functions.
        self.made_here: set[str] = set()

    @abstractmethod
    def held(self, syntax: Syntax | None) -> Value:
        """Walk an expression. The caller says where the functions in its value go."""

    @abstractmethod
    def walk_global(self, declared: Global) -> None:
        """Make sure that a package's variable or constant has its type."""

    def value(self, syntax: Syntax | None) -> Value:
        """Walk an expression. A function in its value counts as called from here."""
        value = self.held(syntax)
        return self.escape_functions(value, syntax) if value.targets and syntax else value

    def type_of(self, syntax: Syntax | None) -> Type:
        return self.program.type_of(syntax, self.file, self.types)

    def convert(self, kind: Type, wanted: Type, at: Syntax, callee: str = "") -> None:
        """A value of one type is used as another. `callee` is the outside function that is given it."""
        program, line = self.program, self.line(at)
        if kind is None or kind is wanted or isinstance(kind, Foreign | TypeParameter) or wanted == BASIC:
            return
        target = program.under(wanted)
        if isinstance(target, TypeParameter):
            program.zero_of(kind, self.place)
        is_opaque = program.is_interface(target) or not isinstance(target, Named | Container | Signature)
        if is_opaque and program.project.role(self.file.path) is Role.PRODUCTION:
            (program.filled if DECODES.fullmatch(callee) else program.dumped).append(kind)
        if isinstance(target, Container | Signature):
            source = program.under(kind)
            if isinstance(source, Container) and isinstance(target, Container):
                self.convert(source.element, target.element, at)
                self.convert(source.key, target.key, at)
            elif isinstance(source, Signature) and isinstance(target, Signature):
                for given, taken in zip(source.results, target.results, strict=False):
                    self.convert(given, taken, at)
                for given, taken in zip(source.parameters, target.parameters, strict=False):
                    if isinstance(taken, TypeParameter):  # Generic code may make a value to call it with.
                        self.convert(given, taken, at)
        elif isinstance(target, Named):
            if target.required is not None:
                program.mark(kind, "boxed", self.place, line)
                # An outside interface that this one embeds may be what it is handed on as.
                for each in (
                    e for e in target.embedded if isinstance(e, Foreign) and not is_standard(e.package)
                ):
                    self.convert(kind, each, at)
        elif PRINTS.fullmatch(callee) and not (
            isinstance(kind, Named) and {"Error", "Write"} & program.members(kind).keys()
        ):
            program.mark(kind, "shown", self.place, line)
        else:
            package = target.package if isinstance(target, Foreign) else ""
            is_handed = package.endswith("rpc") or not (is_standard(package) or TAKES_DATA.fullmatch(callee))
            program.mark(kind, "handed" if is_handed else "boxed", self.place, line)
            program.mark(kind, "decoded", self.place, line)

    def term_as(self, value: Value, wanted: Type) -> Term:
        """An interface that holds a nil pointer is not nil."""
        program, kind = self.program, value.type
        is_concrete = isinstance(kind, Named | Container | Signature) and not program.is_interface(kind)
        is_boxed = is_concrete and (program.is_interface(wanted) or isinstance(wanted, Foreign))
        return UNKNOWN if is_boxed and wanted != BASIC and value.term is not OBJECT else value.term

    def keep(self, setting: Term, variables: Sequence[Variable], at: Syntax) -> None:
        """Note where a setting is put, in case nothing reads it there."""
        if not isinstance(setting, Setting) or variables[1:]:
            return
        variable = next(iter(variables), None)
        if variable and variable.reads is None:
            # A local is declared and bound, or declared and then thrown away.
            uses = re.findall(rf"(_ = \*?|&)?(?<![\w.]){variable.name}\b", bare(self.code))
            if uses.count("") > 1 or uses.count("&") > (f"&{variable.name}" in text(at)):
                return
        while at.parent and at.type in ("identifier", "selector_expression", "expression_list"):
            at = at.parent
        self.program.kept.append(Kept(setting.name, variable, self.place, self.line(at), text(at)))

    def assign(self, target: Value, value: Value, at: Syntax) -> None:
        self.convert(value.type, target.type, at)
        shared = [each for each in target.variables if each.reads is not None]
        for variable in target.variables:
            self.store(variable, self.term_as(value, target.type))
        for variable in shared:
            self.keep(value.term, target.variables, at)
            self.store_functions(variable, value, at)
        if not shared:
            self.escape_functions(value, at)

    def give_up(self, syntax: Syntax) -> None:
        program, line = self.program, self.line(syntax)
        packages = [
            self.file.package,
            *(each for each in self.file.imports.values() if not isinstance(each, Foreign)),
        ]
        for word in dict.fromkeys(WORD.findall(text(syntax))):
            self.graph.edge(self.place, program.call_through(False, word), line, UNPARSED)
            if variable := self.local(word):
                self.store(variable, UNKNOWN)
            for member in (each for package in packages for each in package.members.get(word, ())):
                if isinstance(member, Function):
                    self.reach(self.graph.unknown_call(member), syntax, UNPARSED)
                elif isinstance(member, Global):
                    self.walk_global(member)
                    self.read([member.variable], syntax)
                    self.store(member.variable, UNKNOWN)
                else:
                    self.convert(member, ANY, syntax)
        for slot in self.results:
            self.graph.facts.stores.append(Store(slot, UNKNOWN, self.place))
