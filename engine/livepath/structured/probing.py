"""Questions about regular expressions, answered by trying a small schema on llguidance."""

import json

from llguidance import LLMatcher, LLTokenizer

from livepath.structured.schema_reader import Json


def patterns_conflict(patterns: list[str]) -> bool:
    """Whether no string matches them all."""
    return _is_dead_end({"type": "string", "allOf": [{"pattern": pattern} for pattern in patterns]}, b'"')


def matches_only(pattern: str, names: list[str]) -> bool:
    """Whether no property other than these matches the pattern."""
    schema = {
        "type": "object",
        "properties": dict.fromkeys(names, False),
        "patternProperties": {pattern: True},
        "additionalProperties": False,
    }
    return _is_dead_end(schema, b'{"')


def _is_dead_end(schema: Json, start: bytes) -> bool:
    grammar = json.dumps({"grammars": [{"json_schema": schema}]})
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    if matcher.is_error():
        if "Unsatisfiable" not in matcher.get_error():
            raise ValueError(matcher.get_error())
        return True
    return matcher.validate_tokens(list(start)) < len(start)
