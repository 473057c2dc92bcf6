"""The defaults that a schema of zod, Joi or envalid gives to environment variables."""

import re

from livepath_audit.analysis.facts import UNKNOWN, Const, Term
from livepath_audit.analysis.javascript.flow.constants import constant_of, properties_of
from livepath_audit.analysis.javascript.flow.values import UNDEFINED
from livepath_audit.analysis.native import terms
from livepath_audit.syntax.javascript.grammar import arguments_of, unwrapped
from livepath_audit.syntax.native.nodes import Syntax, field, text

# These are given `process.env`, and give it back checked. `createEnv` finds it by itself.
CHECKS_ENVIRONMENT = frozenset({"parse", "safeParse", "parseAsync", "validate", "cleanEnv"})
_OF_ENVALID = frozenset({"str", "bool", "num", "port", "url", "host", "email"})
_CHANGES_VALUE = frozenset({"transform", "pipe", "preprocess", "catch", "custom", "when", "or", "prefault"})
_COMPARES = re.compile(r"""\(?(\w+)\)?\s*=>\s*\1\s*===?\s*["'](\w+)["']""")


def default_in(schema: Syntax | None) -> Term | None:
    """What a variable is when it is not set: UNKNOWN if it is required. None if this is no schema."""
    steps: dict[str, Syntax | None] = {}
    while (schema := unwrapped(schema)) is not None and (callee := field(schema, "function")):
        steps[text(field(callee, "property") or callee)] = next(iter(arguments_of(schema)), None)
        schema = field(callee, "object")
    if len(steps) == 1 and steps.keys() <= _OF_ENVALID:
        given = properties_of(*steps.values())
        return constant_of(given["default"]) if "default" in given else UNKNOWN
    library = text(schema).partition(".")[0].lower()
    if library not in ("z", "zod", "joi"):
        return None
    is_optional = "required" not in steps if library == "joi" else {"optional", "nullish"} & steps.keys()
    default = constant_of(steps["default"]) if "default" in steps else UNDEFINED if is_optional else UNKNOWN
    if (compared := _COMPARES.fullmatch(text(steps.get("transform")))) and isinstance(default, Const):
        is_result = isinstance(default.value, bool)
        return default if is_result else terms.truth(Const(default.value == compared[2]))
    return UNKNOWN if _CHANGES_VALUE & steps.keys() else default
