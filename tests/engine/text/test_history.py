"""What a template is given, and what it may do, through `LLM.chat`."""

import json

import pytest

from livepath import LLM, SamplingParams
from livepath.errors import RequestError
from tests.engine.checkpoints import END
from tests.engine.scripts import ADDED, FAMILIES, QUESTION, TOOLS, WEATHER, tool

EACH = "{% for m in messages %}BODY{% endfor %}"
PLAIN = "{{ m.role }}:{{ m.content }}|"
DUMP = "{{ messages | tojson }}"


def oracle(folder, *arguments, **options):
    from transformers import AutoTokenizer  # slow to import, and the gate does not need it

    return AutoTokenizer.from_pretrained(folder).apply_chat_template(*arguments, tokenize=False, **options)


def turn(role, content=None, **more):
    return {"role": role, "content": content, **more}


def call(name="weather", arguments=None, id="call_1"):
    function = {"name": name, "arguments": json.dumps(WEATHER) if arguments is None else arguments}
    return {"id": id, "type": "function", "function": function}


def result_of(llm, messages=QUESTION, **options):
    return llm.chat(messages, SamplingParams(max_tokens=1), **options)[0]


def prompt(llm, messages=QUESTION, **options):
    return result_of(llm, messages, **options).prompt


ROUND = [*QUESTION, turn("assistant", tool_calls=[call()]), turn("tool", "Rain", tool_call_id="call_1")]


def test_tools_and_history_render_as_in_transformers(speaker, tiny):
    template = "{{ tools | tojson }}{{ documents is none }}" + EACH.replace("BODY", "{{ m | tojson }}")
    tools = [{"type": "function", "function": {"name": "f", "description": "é", "parameters": {}}}]
    clean = [*QUESTION, turn("assistant", "Hm", tool_calls=[call(arguments=WEATHER)]), ROUND[2]]
    for given in (tools, None):
        expected = oracle(tiny, clean, given, chat_template=template)
        assert (
            prompt(speaker(template), [clean[0], ROUND[1] | {"content": "Hm"}, clean[2]], tools=given)
            == expected
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_every_template_gets_arguments_in_the_type_that_it_needs(speaker, family):
    text = prompt(speaker(FAMILIES[family].template), ROUND, tools=TOOLS)
    assert text.count("02134") == text.count("Rain") == 1
    assert "\\" not in text and "'" not in text and "None" not in text


@pytest.mark.parametrize(
    ("given", "arguments"), [("", {}), ("null", {}), (WEATHER, WEATHER), ('{"zip', {"arguments": '{"zip'})]
)
def test_any_past_arguments_become_an_object(speaker, given, arguments):
    (seen,) = json.loads(prompt(speaker(DUMP), [turn("assistant", "Hm", tool_calls=[call(arguments=given)])]))
    assert seen["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_replayed_reasoning_has_both_names(speaker, key):
    (seen,) = json.loads(prompt(speaker(DUMP), [turn("assistant", "B", **{key: "A"})]))
    assert (seen["reasoning"], seen["reasoning_content"]) == ("A", "A")


def test_reasoning_may_be_replayed_as_a_part(speaker):
    parts = [{"type": "thinking", "thinking": "A"}, {"type": "text", "text": "B"}]
    (seen,) = json.loads(prompt(speaker(DUMP), [turn("assistant", parts)]))
    assert (seen["reasoning"], seen["content"]) == ("A", "B")


def test_a_user_s_turn_joins_a_result_only_if_it_may_not_follow_one(speaker):
    messages = [*ROUND, turn("user", "U")]
    check = (
        "{{ raise_exception('no') if m.role == 'user' and not loop.first and loop.previtem.role == 'tool' }}"
    )
    assert prompt(speaker(EACH.replace("BODY", check + PLAIN)), messages).endswith("tool:Rain\n\nU|")
    assert prompt(speaker(EACH.replace("BODY", PLAIN)), messages).endswith("tool:Rain|user:U|")


def test_calls_and_results_that_a_template_drops_are_written_out(speaker):
    template = (
        EACH.replace("BODY", f"{{% if m.role != 'tool' %}}{PLAIN}{{% endif %}}") + "{# <|tool_call|> #}"
    )
    result = result_of(llm := speaker(template), ROUND)
    assert result.prompt == (
        f'user:Q|assistant:<|tool_call|>[{{"name": "weather", "arguments": {json.dumps(WEATHER)}}}]|'
        "user:<tool_response>\nRain\n</tool_response>|"
    )
    assert llm.get_tokenizer().encode("<|tool_call|>")[0] in result.prompt_token_ids


def test_a_template_that_takes_one_call_a_turn_with_a_short_id_and_no_text(speaker):
    body = (
        "{% if m.content is none %}{% set (c,) = m.tool_calls %}"
        "{{ c.id if c.id | length == 9 else raise_exception('id') }}{{ c.function.arguments | tojson }}|"
        "{% else %}{{ m.tool_call_id }}{{ m.content }}|{% endif %}"
    )
    calls = [call(arguments="{}"), call(arguments="{}", id="a1b2c3d4e")]
    text = prompt(
        speaker(EACH.replace("BODY", body)), [*QUESTION, turn("assistant", "Hm", tool_calls=calls), ROUND[2]]
    )
    short = text.split("|")[2][:9]
    assert text == f"Q|Hm|{short}{{}}|{short}Rain|a1b2c3d4e{{}}|"


ASKED = "{{ messages[0].content }}"


def test_a_tool_gets_a_description_if_the_template_needs_one(speaker):
    template = "{% for t in tools %}{{ t.function.name + t.function.description }}{% endfor %}" + ASKED
    assert prompt(speaker(template), tools=[{"name": "f"}]) == "fQ"
    assert prompt(speaker(template)) == "Q"


LATE = [turn("system", "S"), *QUESTION, turn("assistant", "A"), turn("developer", "D"), turn("user", "U")]
FOLDED = "system:S|user:Q|assistant:A|user:D\n\nU|"
REFUSING = "{{ raise_exception('no') if m.role == 'system' and CONDITION else '' }}" + PLAIN


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (EACH.replace("BODY", PLAIN), "system:S|user:Q|assistant:A|system:D|user:U|"),
        (EACH.replace("BODY", REFUSING.replace("CONDITION", "not loop.first")), FOLDED),
        (EACH.replace("BODY", f"{{% if loop.first or m.role != 'system' %}}{PLAIN}{{% endif %}}"), FOLDED),
        (
            "{% for m in messages if m.role == 'system' %}" + PLAIN + "{% endfor %}"
            "{% for m in messages if m.role != 'system' %}" + PLAIN + "{% endfor %}",
            FOLDED,
        ),
        (EACH.replace("BODY", REFUSING.replace("CONDITION", "true")), "user:S\n\nQ|assistant:A|user:D\n\nU|"),
    ],
    ids=["allowed", "refused", "dropped", "hoisted", "no system at all"],
)
def test_a_later_system_message_keeps_its_place(speaker, template, expected):
    assert prompt(speaker(template), LATE) == expected
    assert expected.startswith(prompt(speaker(template), LATE[:3]))


def test_other_places_for_a_system_message(speaker):
    llm = speaker(EACH.replace("BODY", REFUSING.replace("CONDITION", "not loop.first")))
    rule = turn("system", "S")
    assert prompt(llm, [rule, turn("developer", "D"), *QUESTION]) == "system:S\n\nD|user:Q|"
    assert prompt(llm, [*QUESTION, rule]) == "user:Q\n\nS|"
    assert prompt(llm, [*ROUND, rule]).endswith("tool:Rain\n\nS|")


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
def test_continuing_the_final_message_matches_transformers(speaker, tiny, content):
    template = EACH.replace("BODY", f"{{{{ {content} }}}}<|im_end|>") + "{{ add_generation_prompt }}"
    messages = [*QUESTION, turn("assistant", "Well, ")]
    expected = oracle(tiny, messages, chat_template=template, continue_final_message=True)
    assert prompt(speaker(template), messages, continue_final_message=True) == expected


@pytest.mark.parametrize("marker", ["<|im_end|>", ADDED[-1]])
def test_control_tokens_stay_text_wherever_a_request_puts_them(speaker, marker):
    llm = speaker("{{ tools | tojson }}{{ messages | tojson }}{{ documents }}<|im_end|>")
    messages = [
        turn(
            "assistant", reasoning=marker, tool_calls=[call(marker, json.dumps({marker: [marker]}), marker)]
        ),
        turn("tool", marker, tool_call_id=marker),
    ]
    result = result_of(
        llm, messages, tools=[tool("f", a={"title": marker})], chat_template_kwargs={"documents": (marker,)}
    )
    assert [token for token in result.prompt_token_ids if token > 255] == [END]
    assert result.prompt.removesuffix("<|im_end|>").count(marker) == 10
    assert llm.get_tokenizer().decode(result.prompt_token_ids) == result.prompt


def test_a_request_s_variables_go_over_its_effort_and_the_defaults(tiny):
    template = ASKED + "{{ a }} {{ enable_thinking }} {{ reasoning_effort }}"
    llm = LLM(tiny, chat_template=template, default_chat_template_kwargs={"a": 1, "enable_thinking": False})
    assert prompt(llm) == "Q1 False "
    assert prompt(llm, reasoning_effort="low") == "Q1 True low"
    assert prompt(llm, reasoning_effort="none", chat_template_kwargs={"a": 2, "source": 3}) == "Q2 False none"
    assert (
        prompt(llm, reasoning_effort="low", chat_template_kwargs={"enable_thinking": False}) == "Q1 False low"
    )


@pytest.mark.parametrize(
    ("messages", "options", "complaint"),
    [
        (QUESTION, {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "cannot bring a chat template"),
        (QUESTION, {"chat_template_kwargs": {"a": print}}, "not a JSON value"),
        (QUESTION, {"chat_template_kwargs": {"a": json.loads("[" * 70 + "]" * 70)}}, "nested"),
        ([turn("assistant", tool_calls=[{"function": {}}])], {}, r"messages\[0\].tool_calls\[0\]"),
        ([turn("assistant", tool_calls="f")], {}, "must be a list"),
        ([turn("assistant", reasoning=3)], {}, "must be a string"),
        ([turn("user", [{"type": ["text"]}])], {}, "only text"),
    ],
)
def test_a_bad_conversation_is_refused(speaker, messages, options, complaint):
    with pytest.raises(RequestError, match=complaint):
        prompt(speaker(DUMP), messages, **options)


GREEDY = """{% if job == 'loop' %}
{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}
{% elif job == 'power' %}{{ 9 ** (9 ** n) }}
{% elif job == 'memory' %}{{ 'a' * 10 ** (n + 2) }}
{% elif job == 'output' %}{% for a in range(99999) %}{{ 'a' * n ** 7 }}{% endfor %}
{% endif %}{{ messages[0].content }}"""


@pytest.mark.parametrize(
    ("job", "complaint"),
    [
        ("loop", "more than 0.4 seconds"),
        ("power", "more than 0.4 seconds"),
        ("memory", "memory"),
        ("output", "wrote more"),
    ],
)
def test_a_runaway_template_is_stopped_and_the_next_request_served(speaker, job, complaint):
    llm = speaker(GREEDY, max_template_seconds=0.4)
    with pytest.raises(RequestError, match=complaint):
        prompt(llm, chat_template_kwargs={"job": job, "n": 9})
    assert prompt(llm) == "Q"


def test_documents_are_shown_or_refused(speaker):
    def shown(template, *documents):
        return prompt(speaker(template), chat_template_kwargs={"documents": list(documents)})

    reader = "{% for d in documents or [] %}{{ d.text }} {% endfor %}" + ASKED
    assert shown(reader, {"title": "A longer title", "text": "One."}, {"text": "Two."}) == "One. Two. Q"
    with pytest.raises(RequestError, match=r"does not show documents\[1\]"):
        shown(reader, {"text": "One."}, {"content": "Two."})
    with pytest.raises(RequestError, match=r"does not show documents\[0\]"):
        shown(ASKED, {"text": "One."})
