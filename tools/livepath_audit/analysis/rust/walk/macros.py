"""Macro calls. Their arguments are walked if they parse, and their rules are searched for names."""

import re

from livepath_audit.analysis.facts import UNKNOWN
from livepath_audit.analysis.native import terms
from livepath_audit.analysis.rust.attributes import Build, restricted
from livepath_audit.analysis.rust.model import Type, Value
from livepath_audit.analysis.rust.walk.state import Walk
from livepath_audit.analysis.rust.walk.values import BOOL, NEVER, STR, common_type, of
from livepath_audit.syntax.native.nodes import Syntax, field, part, parts, text
from livepath_audit.syntax.rust.grammar import macro_arguments, parse_block
from livepath_audit.syntax.rust.guards import CHECKS, PANICS, is_check_macro
from livepath_audit.syntax.rust.items import segments

_FORMATS = re.compile(
    r"e?print(?:ln)?|format(?:_args)?|write(?:ln)?|anyhow|dbg|trace|debug|info|warn|error|vec"
)


def macro(walk: Walk, syntax: Syntax, expected: Type | None) -> Value:
    name, tokens = segments(field(syntax, "macro"))[-1], part(syntax, "token_tree")
    if tokens is None:
        return of()
    code, definitions = text(tokens)[1:-1], walk.program.collector.macros.get(name, [])
    walk.note_guard_call(syntax, name)
    # Macros are looked up by name, and some test module elsewhere often has a `matches` of its own.
    source = walk.program.collector.sources.get(walk.context.path, "")
    own = [] if name == "matches" and "macro_rules! matches" not in source else definitions
    if is_check_macro(name, own):
        walk.guard("refusal", syntax, text(syntax))
    if name == "cfg":
        enabled = walk.context.module.target.package.enabled
        return of(restricted(Build(), code, enabled, walk.program.collector.testing).condition, BOOL)
    for definition in definitions:
        walk.mention_pasted(definition, code, syntax)
        rules = [each for each in parts(definition) if each.type == "macro_rule"]
        doubt = "" if len(rules) == 1 else f"one of the rules of {name}! names it"
        walk.mention(" ".join(text(field(each, "right")) for each in rules), syntax, doubt, {name})
    is_plain = not definitions and (_FORMATS.fullmatch(name) or CHECKS.fullmatch(name) or name in PANICS)
    if name == "bail" or name.startswith("ensure"):
        walk.add_return(UNKNOWN if definitions else terms.NULL)
    elif not is_plain and name != "matches":
        walk.add_return(UNKNOWN)  # It may hide a `return`.
    if name == "matches" and not definitions and (tested := _matches_macro(walk, tokens)):
        return tested
    given = _macro_arguments(walk, code, tokens, bool(is_plain))
    if given is None or not (is_plain or name in ("stringify", "concat", "env", "include_str")):
        # Other macros may write to what they are given, or take a method's name.
        walk.mention(code, syntax, f"the macro {name}! is given its name")
    if name in ("write", "writeln") and (
        writers := walk.program.methods_named("write_fmt", walk.context, dotted=True)
    ):
        walk.reach(writers, syntax)
    if name == "vec" and not definitions:
        listed = Type("Vec", None, (common_type(given or []),))
        return of(UNKNOWN if code.strip() else terms.EMPTY, expected or listed)
    return of(kind=NEVER if name in PANICS else STR if name == "format" else None)


def _macro_arguments(walk: Walk, code: str, tokens: Syntax, is_plain: bool) -> list[Value] | None:
    if (fragment := macro_arguments(tokens)) is None:
        return None
    block = fragment.root
    with walk.fragment(tokens), walk.inside():
        written = parts(block) if block.type == "arguments" else [block]
        # In a format string's arguments, `name = value` assigns nothing.
        written = [
            field(e, "right") or e if is_plain and e.type == "assignment_expression" else e for e in written
        ]
        given = [walk.value(each) for each in written]
        if is_plain and re.search(r"\{\w*\}", code) and "?}" not in code:
            captured = [walk.local(each) for each in re.findall(r"\{(\w+)\}", code)]
            for value in (*given, *(of(kind=each.type) for each in captured if each)):
                walk.call_display(value, block)
    return given


def _matches_macro(walk: Walk, tokens: Syntax) -> Value | None:
    comma = part(tokens, ",")
    if comma is None:
        return None
    code, split = tokens.text or b"", comma.start_byte - tokens.start_byte
    subject, pattern = code[1:split].decode(), code[split + 1 : -1].decode().rstrip().rstrip(",")
    block = parse_block(f"match ({subject}) {{ {pattern} => true, _ => false }}")
    with walk.fragment(tokens), walk.inside():
        lists_guards, walk.lists_guards = walk.lists_guards, False
        result = walk.value(block) if block else None
        walk.lists_guards = lists_guards
    return result
