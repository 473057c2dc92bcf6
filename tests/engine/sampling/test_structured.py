"""Structured output, through `LLM`. The tiny model's weights are random, so only a grammar can make sense."""

import itertools
import json
import re
import time

import jsonschema
import pytest

from livepath import LLM, SamplingParams, StructuredOutputsParams
from livepath.config import EngineSettings
from livepath.errors import GenerationError, RequestError
from livepath.outputs.choice import choices_for
from livepath.outputs.processor import OutputProcessor
from livepath.runtime.loading import load_engine
from tests.engine.checkpoints import END, SMOL
from tests.engine.scripts import saying


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def between(least, most):
    return {"type": "integer", "minimum": least, "maximum": most}


WORD = {"type": "string", "maxLength": 8}
SCHEMAS = [
    record(name=WORD, age=between(0, 120)),
    record(mood={"enum": ["glad", "sad", "é"]}, sure={"type": "boolean"}),
    {"type": "array", "items": between(-5, 5), "minItems": 1, "maxItems": 3},
    record(day={"type": "string", "format": "date"}),
    record(code={"type": "string", "pattern": "^[A-Z]{2}-\\d{2}$"}),
    record(at={"$ref": "#/$defs/point"}) | {"$defs": {"point": record(x=between(0, 9))}},
    record(note={"anyOf": [WORD, {"type": "null"}]}),
    {"allOf": [record(a={"const": 1}), record(b={"const": 2})], "maxProperties": 2},
]


@pytest.fixture(scope="module")
def llm(tiny):
    return LLM(tiny, threads=1)


def constrained(form, **params):
    return SamplingParams(
        **{"max_tokens": 300, "seed": 0} | params, structured_outputs=StructuredOutputsParams(**form)
    )


def outputs(llm, form, **params):
    return llm.generate("a", constrained(form, **params))[0].outputs


def test_200_generations_from_a_real_model_are_valid():
    llm = LLM(SMOL, max_model_len=256, threads=1)
    params = [constrained({"json": schema}, n=25, max_tokens=100) for schema in SCHEMAS]
    results = llm.chat([[{"role": "user", "content": "Make up an example, as JSON."}]] * len(SCHEMAS), params)
    texts = [
        (output.text, schema)
        for result, schema in zip(results, SCHEMAS, strict=True)
        for output in result.outputs
    ]
    for text, schema in texts:
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
    assert len(texts) == 200 and len({text for text, _ in texts}) > 100


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_schema(llm, schema):
    for output in outputs(llm, {"json": json.dumps(schema)}, n=4):
        jsonschema.validate(json.loads(output.text), schema)
        assert (output.finish_reason, output.token_ids[-1]) == ("stop", END)


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ({"regex": r"^\d{3}/\w$"}, r"[0-9]{3}/[0-9A-Za-z_]"),
        ({"choice": ['"é"', "a|b", "🦊"]}, r'"é"|a\|b|🦊'),
        ({"grammar": '\n  root ::= "(" a-b ")"\n  a-b ::= [xy]{2} | root # GBNF\n'}, r"\(+[xy]{2}\)+"),
        ({"choice": ["<|im_end|>x"]}, r"<\|im_end\|>x"),
        ({"choice": [f"v{index}" for index in range(3000)]}, r"v\d+"),
        ({"grammar": '\ufeffroot ::= "a" b\r\nb ::= "c"\r\n'}, "ac"),
        ({"grammar": '?start: WORD "!"\nWORD: "yes" | "no"'}, r"(yes|no)!"),
        ({"json": record(a={"const": [1, 2]}), "disable_any_whitespace": True}, r'\{"a": \[1, 2\]\}'),
        ({"json": record(a={"const": 1}), "whitespace_pattern": r"\t"}, r'\{\t?"a"\t?:\t?1\t?\}'),
    ],
)
def test_other_forms(llm, form, pattern):
    for output in outputs(llm, form, n=6):
        assert re.fullmatch(pattern, output.text)


def test_a_combined_schema_ends_with_the_properties_that_it_lists(llm):
    with saying(llm, '{"a": 1, "b": 2, "c": 3}'):
        (output,) = outputs(llm, {"json": {"allOf": [record(a=between(1, 1)), record(b={"const": 2})]}})
    assert (json.loads(output.text), output.finish_reason) == ({"a": 1, "b": 2}, "stop")


def test_json_object_allows_any_object_and_nothing_after_it(llm):
    with saying(llm, '{"a": [1, {"b": null}]} and more'):
        assert outputs(llm, {"json_object": True})[0].text == '{"a": [1, {"b": null}]}'


@pytest.mark.parametrize(("extra", "keys"), [({}, ["a"]), ({"additionalProperties": True}, ["a", "b"])])
def test_an_object_has_other_properties_only_if_its_schema_says_so(llm, extra, keys):
    with saying(llm, '{"a": true, "b": 2}'):
        assert list(json.loads(outputs(llm, {"json": record(a={"type": "boolean"}) | extra})[0].text)) == keys


@pytest.mark.parametrize("spaces", [" ", "\n", " \n\t"])
def test_white_space_cannot_go_on_for_ever(llm, spaces):
    bias = dict.fromkeys(llm.get_tokenizer().encode(spaces), 100)
    loosened = record(a={"const": 1}) | {"x-guidance": {"whitespace_pattern": r"\s+"}}
    (output,) = outputs(llm, {"json": loosened}, logit_bias=bias)
    assert json.loads(output.text) == {"a": 1}
    assert 0 < max(map(len, re.findall(r"\s*", output.text))) <= 21


@pytest.mark.parametrize("params", [{"min_tokens": 9}, {"ignore_eos": True}, {"top_k": 1, "logprobs": 3}])
def test_a_grammar_ends_whatever_else_is_asked(llm, params):
    (output,) = outputs(llm, {"choice": ["yes"]}, **params)
    assert (output.text, output.finish_reason) == ("yes", "stop")
    assert all(-50 < entry.logprob < 0 for position in output.logprobs or () for entry in position.values())


def test_min_tokens_holds_where_the_grammar_can_go_on(llm):
    assert outputs(llm, {"regex": "a+"}, min_tokens=4, logit_bias={END: 100})[0].text == "aaaa"


def test_constrained_and_free_requests_do_not_affect_each_other(llm):
    params = [
        constrained({"json": SCHEMAS[0]}),
        SamplingParams(seed=42),
        SamplingParams(),
        constrained({"regex": "x+"}),
    ]
    together = llm.generate(["a"] * 4, params)
    for index in (0, 1, 3):
        assert together[index].outputs == llm.generate("a", params[index])[0].outputs


CHAIN = {f"d{index}": {"items": {"$ref": f"#/$defs/d{index + 1}"}} for index in range(5000)} | {"d5000": {}}


@pytest.mark.parametrize(
    ("form", "complaint"),
    [
        ({}, "exactly one"),
        ({"regex": "a", "json_object": True}, "exactly one"),
        ({"choice": []}, "at least one"),
        ({"choice": "ab"}, "at least one"),
        ({"regex": 3}, "a string"),
        ({"structural_tag": "{}"}, "cannot enforce"),
        ({"json": "{"}, "not valid JSON"),
        ({"json": "[]"}, "must be a JSON object"),
        ({"json": {"const": float("nan")}}, "cannot be read"),
        ({"json": '{"items":' * 70 + "{}" + "}" * 70}, "64 levels"),
        ({"json": {"type": "text"}}, "Invalid type"),
        ({"json": between(3, 2)}, "Unsatisfiable"),
        ({"json": {"uniqueItems": True, "x-guidance": {"lenient": True}}}, "uniqueItems"),
        ({"json": {"$ref": "other.json"}}, "other.json"),
        ({"json": {"$ref": "#"}}, "cannot be enforced"),
        ({"json": {"title": "a" * (256 << 10)}}, "--max-grammar-bytes"),
        ({"json": {"$defs": CHAIN, "$ref": "#/$defs/d0"}}, "nested too deeply"),
        ({"regex": "(?=a)"}, "look-around"),
        ({"grammar": "root ::= other"}, "other"),
        ({"grammar": "nonsense"}, "cannot be enforced"),
    ],
)
def test_what_cannot_be_enforced_is_refused(llm, form, complaint):
    with pytest.raises(RequestError, match=complaint) as refusal:
        outputs(llm, form)
    assert refusal.value.param == "structured_outputs"


def test_compiling_has_a_time_limit(tiny):
    slow = "\n".join(
        ["root ::= r0", *(f'r{index} ::= "a" r{index + 1}' for index in range(9000)), 'r9000 ::= "b"']
    )
    with pytest.raises(RequestError, match=r"more than 0\.05 seconds"):
        outputs(LLM(tiny, max_grammar_seconds=0.05), {"grammar": slow})


def test_a_grammar_that_fails_midway_fails_alone(tiny):
    engine = load_engine(str(tiny), EngineSettings(threads=1))
    prompt = engine.processor.text_prompt("a")
    dead_end = {"grammar": 'start: "ab" endless\nendless: endless "c"'}
    failing, other = (
        choices_for(engine.processor.request(prompt, constrained(form)), engine.processor.tokenizer)[0]
        for form in (dead_end, {"regex": "a{9}"})
    )
    processor = OutputProcessor(engine.metrics, engine.abort)
    engine.add(processor.add([failing, other]))
    while engine.has_work:
        processor.process(engine.step())
    assert isinstance(failing.error, RequestError) and "grammar" in str(failing.error)
    assert (other.answer().content, other.finish_reason) == ("a" * 9, "stop")


def test_one_slow_mask_fails_its_request(llm, monkeypatch):
    monkeypatch.setattr(time, "thread_time", itertools.count(step=6).__next__)
    with pytest.raises(GenerationError, match="--max-grammar-seconds"):
        outputs(llm, {"regex": "a"})
