"""What `#[derive(...)]` puts in fields: defaults, command-line options, or anything at all."""

import re

from livepath_audit.analysis.facts import UNKNOWN, Const, Setting, Term
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.attributes import arguments_of
from livepath_audit.analysis.rust.model import Field, Record, Type
from livepath_audit.analysis.rust.names import MAPS, SEQUENCES
from livepath_audit.syntax.native.nodes import words
from livepath_audit.syntax.rust.grammar import bare

OPTION_PARSERS = frozenset({"Parser", "Args", "Subcommand", "Clap", "StructOpt", "FromArgs"})
# These never make a value, other than from one that exists.
HARMLESS = words("Debug Clone Copy PartialEq Eq PartialOrd Ord Hash Serialize Display Default")
NUMBER = re.compile(r"[iuf](?:8|16|32|64|128|size)")
_DEFAULT = re.compile(r'\bdefault(?:_value(?:_t)?)?\s*=\s*(?:"([^"]*)"|([\w:.]+)\s*(?:,|$))')


def derives(record: Record) -> set[str]:
    return set(re.findall(r"(\w+)\s*(?:,|$)", arguments_of((record.enum or record).attributes, "derive")))


def tag(variant: Record) -> Const:
    """The value of an enum. What a variant holds is kept in its fields."""
    return Const(("variant", variant.name, bool(variant.fields)))


def default_of(kind: Type | None) -> Term:
    if kind is None:
        return UNKNOWN
    if kind.record:
        marked = [each for each in kind.record.variants if any(a.name == "default" for a in each.attributes)]
        return tag(marked[0]) if len(marked) == 1 else UNKNOWN
    if kind.name in SEQUENCES | MAPS | {"String", "str", "PathBuf"}:
        return terms.EMPTY
    if NUMBER.fullmatch(kind.name):
        return terms.ZERO
    return {"bool": terms.FALSE, "Option": terms.NULL}.get(kind.name, UNKNOWN)


def option_value(name: str, member: Field) -> Term:
    """A flag that may be left out is a setting. Positional and required arguments are inputs."""
    written, kind = arguments_of(member.attributes, "arg", "clap", "structopt", "argh"), member.variable.type
    keys = bare(written)
    is_optional = not re.search(r"\brequired\s*=\s*true|default_value_if", keys)
    if kind is None or not is_optional or not re.search(r"\b(?:long|short|switch|option)\b", keys):
        return UNKNOWN
    long = re.search(r'\blong\s*[=(]\s*"([^"]+)"', written)
    flag = "--" + (long[1] if long else name.removeprefix("r#").replace("_", "-"))
    if not re.search(r"\b(?:long|switch|option)\b", keys):
        short = re.search(r"\bshort\s*=\s*['\"](.)", written)
        flag = "-" + (short[1] if short else name[0])
    value = _value_when_absent(written, kind)
    return UNKNOWN if value is UNKNOWN else Setting(flag, value)


def _value_when_absent(written: str, kind: Type) -> Term:
    keys = bare(written)
    if default := _DEFAULT.search(written):
        return _parsed(default[2] or default[1], kind, is_literal=not default[2])
    if "SetFalse" in keys:
        return terms.TRUE
    if re.search(r"\bdefault(?!_missing)\w*\s*[=(]|ArgAction::Set\b", keys):
        return UNKNOWN
    has_default = kind.name in ("bool", "Option", "Vec") or re.search(
        r"Count|\bdefault_value_t\s*(?:,|$)", keys
    )
    return default_of(kind) if has_default else UNKNOWN


def _parsed(spelt: str, kind: Type, is_literal: bool) -> Term:
    if kind.record:
        wanted = spelt.rpartition("::")[2].replace("-", "").lower()
        return terms.either(tag(each) for each in kind.record.variants if each.short_name.lower() == wanted)
    if kind.name == "bool":
        return {"true": terms.TRUE, "false": terms.FALSE}.get(spelt, UNKNOWN)
    if kind.name == "String" and is_literal:
        return terms.string(spelt)
    return terms.number(spelt) if NUMBER.fullmatch(kind.name) else UNKNOWN
