"""How a deleted call is written in Go.

Go has no conditional expression, so the stand-in is a function literal with the callee's result types. Those
are read from its declaration. Where several declarations fit, each is a variant, and the build decides.
"""

import posixpath
import re
from typing import NamedTuple

from livepath_audit.syntax.go.grammar import listed, receiver_name
from livepath_audit.syntax.native.mutants import Templates
from livepath_audit.syntax.native.nodes import Syntax, field, first_part, parts, text
from livepath_audit.syntax.rewrites import KEEP

_UNEXPORTED = re.compile(
    r"[*\[\]]*(?!(?:u?int|float|complex)\d*$|(?:bool|string|byte|rune|error|any)$)[a-z]\w*"
)


class Signature(NamedTuple):
    receiver: str
    parameters: tuple[str, ...]
    results: tuple[str, ...]
    is_generic: bool = False
    # False if its results name a type parameter, or a type that another package keeps to itself.
    is_writable: bool = True


def signature_of(declaration: Syntax, qualifier: str) -> Signature:
    """With its types as another package writes them, if that imports this one as `qualifier`."""

    def written(kind: str) -> str:
        return re.sub(r"(?<![\w.])[A-Z]\w*(?![\w.])", rf"{qualifier}.\g<0>", kind) if qualifier else kind

    def types(name: str) -> tuple[str, ...]:
        return tuple(written(text(kind)) for _, kind in listed(field(declaration, name)))

    is_generic = bool(field(declaration, "type_parameters"))
    is_hidden = qualifier and any(_UNEXPORTED.fullmatch(each) for each in types("result"))
    receiver = written(receiver_name(declaration))
    return Signature(
        receiver, types("parameters"), types("result"), is_generic, not (is_generic or is_hidden)
    )


def guessed_signatures(call: Syntax) -> list[Signature]:
    """For a function from outside the tree that gives one value."""
    holder = call.parent.parent if call.parent and call.parent.type == "expression_list" else None
    targets = parts(field(holder, "left"))
    if len(targets) > 1:
        return []
    kinds = (
        ("error",)
        if any("err" in text(each).lower() for each in targets)
        else ("bool", "string", "int", "error")
    )
    return [Signature("", (), (each,)) for each in kinds]


def qualifier_for(folder: str, own_folder: str, imports: dict[str, str]) -> str:
    """What a file calls the package in a folder. `imports` has the name of each path that it imports."""
    ending = (
        name for path, name in imports.items() if posixpath.basename(path) == posixpath.basename(folder)
    )
    return "" if folder == own_folder else next(ending, "")


class GoTemplates(Templates):
    never = "false"
    statement = f"if {KEEP} {{{{ {{0}} }}}}"
    # The file puts a panic before the statement, since an expression cannot hold one without a type.
    trap = "{0}"

    def __init__(self, signature: Signature | None = None) -> None:
        self._signature = signature or Signature("", (), ("bool",))

    def choice(self, call: Syntax) -> str:
        first, *others = self._signature.results
        results = ", ".join([f"auditValue {first}", *(f"_ {each}" for each in others)])
        head = f"func() ({results})".replace("{", "{{").replace("}", "}}")
        return f"{head} {{{{ if {KEEP} {{{{ return {{0}} }}}}; auditValue = {{value}}; return }}}}()"

    def passed(self, call: Syntax, code: str, value: str) -> list[str]:
        receiver, parameters, (wanted, *_), *_ = self._signature
        given = dict(zip(map(text, parts(field(call, "arguments"))), parameters, strict=False))
        if receiver and value == text(first_part(field(call, "function"))):
            return [value] if wanted.lstrip("*") == receiver else []
        return (
            [value] if (wanted == "bool" if value == "true" else given.get(value) == wanted != "bool") else []
        )

    def defaults(self, call: Syntax, code: str) -> list[str]:
        wanted = self._signature.results[0]
        return [f"new({wanted[1:]})" if wanted.startswith("*") else f"*new({wanted})"]

    def ones(self, code: str) -> list[str]:
        return ["1"]
