"""Combined JSON schemas, with `jsonschema` as the judge."""

import json
import random

import numpy as np
import pytest
from jsonschema import Draft202012Validator

from tests.engine.structured.matching import accepts, matcher_of

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(*optional, **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def compiled(schema, **options):
    return matcher_of("json", schema, {"whitespace_pattern": "[ ]", **options})


def operation(name):
    return record(left={"$ref": "#"}, right={"$ref": "#"}, op={"const": name})


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {
                "allOf": [{"$ref": "#/$defs/a"}, record(b=INTEGER)],
                "$defs": {"a": record(a=record(x=INTEGER))},
            },
            [{"a": {"x": 1}, "b": 2}],
            [{"a": {"x": 1}, "b": 2, "c": 3}, {"a": {"x": 1, "y": 1}, "b": 2}, {"b": 2}],
        ),
        (
            {
                "allOf": [record(a=record(x=INTEGER)), record(a=record(y=STRING))],
                "unevaluatedProperties": False,
            },
            [{"a": {"x": 1, "y": ""}}],
            [{"a": {"x": 1}}],
        ),
        (
            record(op={"enum": ["go", "wait"]})
            | {"oneOf": [record("op", op={"const": "go"}, to=STRING), record("op", op={"const": "wait"})]},
            [{"op": "go", "to": "x"}, {"op": "wait"}],
            [{"op": "go"}, {"op": "wait", "to": "x"}],
        ),
        (
            {"oneOf": [record("kind", kind={"const": kind}, age=INTEGER) for kind in ("cat", "dog")]},
            [{"kind": "cat", "age": 1}, {"kind": "dog", "age": 1}],
            [{"age": 1}],
        ),
        ({"oneOf": [record(a=INTEGER), record(b=INTEGER)]}, [{"a": 1}, {"b": 1}], [{"a": 1, "b": 1}]),
        (
            record("a", "b", a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            [{"a": 1}, {"b": 1}],
            [{}, {"a": 1, "b": 1}],
        ),
        ({"oneOf": [record(a=INTEGER), record(a=INTEGER, b=INTEGER)]}, [{"a": 1}], [{"a": 1, "b": 1}]),
        ({"type": "number", "oneOf": [{"maximum": 5}, {"minimum": 3}]}, [2.5, 5.5], [3, 4, 5]),
        (
            INTEGER | {"minimum": 1, "maximum": 20, "oneOf": [{"multipleOf": 3}, {"multipleOf": 5}]},
            [3, 10],
            [15],
        ),
        (STRING | {"oneOf": [{"pattern": "^a+$"}, {"pattern": "^b"}]}, ["aa", "ba"], ["ab"]),
        ({"oneOf": [{"type": "array", "items": each} for each in (STRING, INTEGER)]}, [["a"], [1, 2]], [[]]),
        ({"oneOf": [{"const": f"c{index}", "title": "A"} for index in range(250)]}, ["c0", "c249"], ["c"]),
        (
            {"oneOf": [INTEGER, *map(operation, "+-*/")]},
            [1, {"left": {"left": 1, "right": 2, "op": "*"}, "right": 3, "op": "+"}],
            [{"left": 1, "right": 2, "op": "%"}],
        ),
        (
            record("zip", land=STRING, zip=INTEGER)
            | {"if": {"properties": {"land": {"const": "US"}}}, "then": {"required": ["zip"]}},
            [{"land": "US", "zip": 1}, {"land": "U"}, {"land": "USA"}, {"land": "é\n"}, {"land": ""}],
            [{"land": "US"}],
        ),
        (
            record("a", "b", a=INTEGER, b=INTEGER) | {"dependentRequired": {"a": ["b"]}},
            [{}, {"b": 1}, {"a": 1, "b": 1}],
            [{"a": 1}],
        ),
        (
            record(a=INTEGER) | {"patternProperties": {"^a$": {"minimum": 3}, "^x": STRING}},
            [{"a": 3}, {"a": 3, "x1": "", "y": 1}],
            [{"a": 2}, {"a": 3, "x1": 1}],
        ),
    ],
)
def test_a_combined_schema(schema, good, bad):
    assert all(map(Draft202012Validator(schema).is_valid, good))
    matcher = compiled(schema)
    assert [value for value in good + bad if accepts(matcher, json.dumps(value, ensure_ascii=False))] == good


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"oneOf": [INTEGER, {"type": "number"}]}, "type number that does not fit"),
        ({"oneOf": [STRING, STRING | {"pattern": "a"}]}, "type string that does not fit"),
        ({"oneOf": [record("a", a=INTEGER), record("b", b=INTEGER)]}, "exactly one branch"),
        (
            {"allOf": [record(**{name: INTEGER}) | {"additionalProperties": False} for name in "ab"]},
            "Unsatisfiable",
        ),
        ({"allOf": [{"anyOf": [{"minimum": n}, {"maximum": -n}]} for n in range(20)]}, "combinations"),
        ({"properties": []}, "properties has the wrong type"),
        ({"properties": {"a": "string"}}, "must be an object"),
        ({"anyOf": [{"$ref": "#"}, STRING]}, "leads back to itself"),
    ],
)
def test_what_cannot_be_enforced_is_refused(schema, complaint):
    with pytest.raises(ValueError, match=complaint):
        compiled(schema)


def test_a_tool_that_is_not_strict_keeps_what_can_be_enforced():
    schema = record(a={"oneOf": [INTEGER, {"type": "number"}]}, b={"type": "array", "uniqueItems": True})
    matcher = compiled(schema, lenient=True)
    assert accepts(matcher, '{"a": 1, "b": [1, 1]}') and not accepts(matcher, '{"a": "", "b": []}')


def test_a_keyword_that_is_null_is_not_set():
    matcher = compiled(record(a=INTEGER | {"enum": None}, b={"const": None}) | {"required": None})
    assert (
        accepts(matcher, "{}")
        and accepts(matcher, '{"a": 1, "b": null}')
        and not accepts(matcher, '{"b": 1}')
    )


def random_schema(chance, depth):
    def inner():
        return random_schema(chance, depth - 1)

    def some(options):
        return chance.sample(options, chance.randint(1, 2))

    leaves = [
        lambda: {"type": some(["string", "integer", "number", "null", "boolean"])},
        lambda: {"enum": some(["a", "ab", 1, 2.5, True, None, [1], {"a": 1}])},
        lambda: {"type": chance.choice(["integer", "number"]), "minimum": chance.randint(-2, 3)},
        lambda: {
            chance.choice(["maximum", "exclusiveMaximum", "minLength", "maxItems"]): chance.randint(0, 3)
        },
        lambda: {"type": "string", "maxLength": chance.randint(0, 3)},
        lambda: {"required": some("abc")},
    ]
    branches = [
        *[lambda: {"type": "object", "properties": {name: inner() for name in some("abc")}}] * 2,
        lambda: (
            record(**{name: inner() for name in some("abc")})
            | {"additionalProperties": chance.random() < 0.3}
        ),
        lambda: {"type": "array", "items": inner(), "prefixItems": [inner()][: chance.randint(0, 1)]},
        *[lambda: {chance.choice(["oneOf", "oneOf", "allOf", "anyOf"]): [inner(), inner()]}] * 3,
        lambda: inner() | {"not": inner()},
        lambda: inner() | {"if": inner(), "then": inner()},
        lambda: inner() | inner(),
    ]
    return chance.choice(branches if depth and chance.random() < 0.8 else leaves)()


def random_text(matcher, chance):
    """None if it grows too long. A dead end fails."""
    matcher, text = matcher.deep_copy(), b""
    while len(text) < 120:
        mask = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), count=128, bitorder="little")
        assert not matcher.is_error()
        if matcher.is_accepting() and (not mask.any() or chance.random() < 0.5):
            return text
        usual = [byte for byte in b'""""{}}[]],:.-0123abctfn' if mask[byte]]
        text += bytes([chance.choice(usual or np.flatnonzero(mask).tolist())])
        matcher.consume_token(text[-1])
    return None


def test_whatever_a_random_schema_lets_through_is_valid():
    chance, checked = random.Random(0), 0
    for _ in range(200):
        schema = random_schema(chance, 3)
        try:
            matcher = compiled(schema)
        except ValueError as error:
            assert "Unsatisfiable" in str(error) or "oneOf, not or if" in str(error), schema
            continue
        for text in filter(None, (random_text(matcher, chance) for _ in range(8))):
            assert Draft202012Validator(schema).is_valid(json.loads(text)), (schema, text)
            checked += 1
    assert checked > 1000
