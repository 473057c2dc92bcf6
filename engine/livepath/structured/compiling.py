"""Assembles the parts of an answer's grammar, and checks that llguidance can compile them."""

import json
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, regex_to_lark

from livepath.structured.lark import gbnf_to_lark
from livepath.structured.schema_writer import enforceable_schema


def compile_grammar(parts: dict[str, tuple[str, Any]]) -> str:
    """llguidance's form of these named parts, the first of which is the whole."""
    grammars = [{"name": name, **_translated(*part)} for name, part in parts.items()]
    grammar = json.dumps({"grammars": grammars})
    limits = LLParserLimits(verbose_errors=False)
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar, limits=limits)
    if failed:
        raise ValueError(messages[0])
    # Part of the work is put off until a part's first mask. Only the time that it takes matters here.
    for part in grammars[1:]:
        LLMatcher(LLTokenizer("byte"), json.dumps({"grammars": [part]}), log_level=0).compute_bitmask()
    return grammar


def _translated(kind: str, definition: Any) -> dict[str, Any]:
    match kind:
        case "json":
            schema, options = definition
            enforceable = enforceable_schema(schema, options.get("lenient", False))
            return {"json_schema": enforceable | {"x-guidance": options}}
        case "gbnf":
            return {"lark_grammar": gbnf_to_lark(*definition)}
        case "regex":
            return {"lark_grammar": f"start: /{regex_to_lark(definition, 'dw')}/"}
    return {"lark_grammar": definition}
