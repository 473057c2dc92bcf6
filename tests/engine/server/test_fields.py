"""A field that changes the answer is honoured or refused in every dialect, under any server's name for it."""

import json

import pytest

from tests.engine.probes import run
from tests.engine.server.talking import ROUTES, SIZE, frames, saying, user

CHAT, COMPLETIONS, RESPONSES, MESSAGES = ROUTES
CONVERSATIONS = [CHAT, RESPONSES, MESSAGES]
FOX = "The quick brown fox jumps"


def unlimited(route, text, **fields):
    return {name: value for name, value in saying(route, text).items() if "tokens" not in name} | fields


def parts(reply):
    """The reasoning and the text of an answer."""
    if "choices" in reply:
        (choice,) = reply["choices"]
        message = choice.get("message", {"content": choice.get("text")})
        return message.get("reasoning") or "", message["content"]
    blocks = reply.get("content") or [part for item in reply["output"] for part in item["content"]]
    texts = {block["type"]: block.get("text", block.get("thinking")) for block in blocks}
    return texts.get("thinking", texts.get("reasoning_text", "")), texts.get(
        "text", texts.get("output_text", "")
    )


def answer(http, route, body):
    response = http.post(route, json=body)
    assert response.status_code == 200, response.text
    return parts(response.json())


@pytest.mark.parametrize("route", ROUTES)
def test_every_name_for_the_token_limit(http, route):
    names = "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict"
    for name in names.split():
        assert answer(http, route, unlimited(route, "@fox", **{name: 2}))[1] == "The quick brown"
    assert answer(http, route, saying(route, "@fox", 3, options={"num_predict": 1}))[1] == "The quick"
    assert answer(http, route, saying(route, "@fox", 1, n_predict=-1))[1] == "The quick"
    assert answer(http, route, unlimited(route, "@fox", n_predict=-1))[1] == FOX


@pytest.mark.parametrize("route", ROUTES)
def test_other_servers_names_for_a_constraint_or_a_stop(http, route):
    for fields, expected in [
        ({"grammar": 'root ::= "yes"'}, "yes"),
        ({"ebnf": 'root ::= "yes"'}, "yes"),
        ({"regex": "no"}, "no"),
        ({"json_schema": {"const": 7}}, "7"),
        ({"json_schema": '{"const": 7}'}, "7"),
        ({"format": {"const": 7}}, "7"),
        ({"extra_body": {"guided_choice": ["yes"]}}, "yes"),
        ({"stop": "jumps", "stop_sequences": [" fox"]}, "The quick brown"),
        ({"stop": " fox", "stop_sequences": ["jumps"], "no_stop_trim": True}, "The quick brown fox"),
    ]:
        assert answer(http, route, saying(route, "@fox", **fields))[1] == expected


def test_sampling_under_llama_server_s_names(http):
    def text(prompt="@endless", **fields):
        return answer(http, COMPLETIONS, saying(COMPLETIONS, prompt, 12, **fields))[1]

    endless, hot = " again" * 12, {"temperature": 1000}
    assert text(repeat_penalty=1000, seed=1) == text(repetition_penalty=1000, seed=1) != endless
    assert text(repeat_penalty=1000, repeat_last_n=0) == endless
    assert text(seed=-1, **hot) != text(seed=-1, **hot)
    assert text(seed=2, **hot) == text(random_seed=2, **hot) != text(do_sample=False, **hot) == endless
    assert text(logit_bias=[[ord("x"), 100]]) == "x" * 12
    (again,) = http.post("/tokenize", json={"prompt": " again", "add_special": False}).json()["tokens"]
    assert " again" not in text(logit_bias=[[again, False]])


@pytest.mark.parametrize("route", CONVERSATIONS)
def test_every_switch_and_budget_for_reasoning(http, route):
    for fields in (
        {"reasoning_effort": "low"},
        {"reasoning": {"effort": "low"}},
        {"thinking": {"type": "enabled"}},
        {"enable_thinking": True},
        {"think": True},
    ):
        assert answer(http, route, saying(route, "hi", **fields)) == ("Six by seven.", "It is 42.")
    for fields in (
        {"thinking": {"type": "enabled", "budget_tokens": 1}},
        {"think": True, "thinking_token_budget": 1},
    ):
        assert answer(http, route, saying(route, "hi", **fields)) == ("Six by", "It is 42.")
    # Here the model opens its reasoning itself.
    assert answer(http, route, saying(route, "@think", reasoning_budget=1)) == ("Six by", "It is 42.")
    assert answer(http, route, saying(route, "@think", reasoning_budget=1, regex="no")) == ("Six by", "no")
    assert answer(http, route, saying(route, "@fox", reasoning_budget=0)) == ("", FOX)


def test_reasoning_can_be_left_out_of_a_chat(http):
    body = saying(CHAT, "@think", include_reasoning=False)
    assert answer(http, CHAT, body) == ("", "It is 42.")
    assert "Six" not in json.dumps(frames(http.post(CHAT, json=body | {"stream": True})))


def test_fields_of_a_message_and_for_the_template(http):
    def prompt(*messages, **fields):
        tokens = http.post("/tokenize", json={"messages": [*user("hi"), *messages], **fields}).json()[
            "tokens"
        ]
        return http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]

    assert prompt({"role": "assistant", "content": "Once", "prefix": True}).endswith("Once")
    assert "I cannot" in prompt({"role": "assistant", "refusal": "I cannot"})
    assert "weather" in prompt({"role": "assistant", "function_call": {"name": "weather"}})
    assert prompt(add_special_tokens=True) == "<|bos|>" + prompt()


@pytest.mark.parametrize("route", ROUTES)
def test_what_cannot_be_honoured_is_refused_by_name(http, route):
    foreign = {CHAT: {"system": "Be brief.", "echo": True}, COMPLETIONS: {"messages": user("hi")}}
    refused = foreign.get(route, {"n": 2, "logprobs": True}) | {
        "typical_p": 0.9,
        "mirostat": 2,
        "dry_multiplier": 0.8,
        "top_n_sigma": 1,
        "samplers": ["temperature", "top_k"],
        "lora": [{"id": 0, "scale": 1}],
        "stop_regex": "a+",
        "no_repeat_ngram_size": 2,
        "bad_words": ["fox"],
        "documents": [{"text": "Foxes are red."}],
        "mcp_servers": [{"name": "files"}],
    }
    for name, value in refused.items():
        response = http.post(route, json=saying(route, "@fox", **{name: value}))
        assert response.status_code == 400 and name in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"repeat_penalty": 1.1, "repetition_penalty": 1.2}, "repeat_penalty"),
        ({"repeat_penalty": -1}, "repeat_penalty"),
        ({"n_predict": "many"}, "n_predict"),
        ({"n_predict": 0}, "n_predict"),
        ({"reasoning_format": "none"}, "reasoning_format"),
        ({"options": {"typical_p": 0.5}}, "options.typical_p"),
        ({"grammar": "root ::= other"}, "grammar"),
        ({"grammar": 'root ::= "a"', "json_schema": SIZE}, "grammar"),
        ({"logit_bias": [["fox", 1]]}, "logit_bias"),
        ({"chat_template_kwargs": {"add_generation_prompt": False}}, "chat_template_kwargs"),
        ({"messages": [{"role": "user", "content": "What is it?", "images": ["AAAA"]}]}, "messages"),
    ],
)
def test_an_error_names_the_field_that_the_client_gave(http, fields, param):
    response = http.post(CHAT, json=saying(CHAT, "hi") | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


NEUTRAL = json.loads("""{
    "typical_p": 1.0, "tfs_z": 1, "top_a": 0, "top_n_sigma": -1, "min_keep": 0, "n_probs": 0, "n_keep": 0,
    "mirostat": 0, "mirostat_tau": 5, "dynatemp_range": 0, "dynatemp_exponent": 1, "xtc_probability": 0,
    "xtc_threshold": 0.1, "dry_multiplier": 0, "dry_base": 1.75, "repeat_penalty": 1, "repeat_last_n": 64,
    "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"],
    "grammar": "", "logit_bias": [], "lora": [], "cache_prompt": true, "id_slot": -1, "seed": -1, "n": 1,
    "reasoning_format": "auto", "reasoning_budget": -1, "best_of": 1, "length_penalty": 1, "bad_words": [],
    "documents": [], "echo": false, "separate_reasoning": true, "options": {"num_ctx": 8192},
    "user": "u", "store": false, "service_tier": "auto", "prompt_cache_key": "k", "metadata": {}, "tools": [],
    "context_management": {"edits": []}, "keep_alive": "5m", "do_sample": true, "include_reasoning": true
}""")


@pytest.mark.parametrize("route", ROUTES)
def test_neutral_values_and_harmless_fields_are_accepted(http, route):
    assert answer(http, route, saying(route, "@fox", **NEUTRAL))[1] == FOX


def test_batch_records_and_a_model_card_s_flags(scripted, tmp_path):
    bodies = [saying(CHAT, "@fox", n_predict=1), saying(CHAT, "@fox", mirostat=1)]
    lines = [json.dumps({"custom_id": index, "url": CHAT, "body": body}) for index, body in enumerate(bodies)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    flags = (
        "--enable-reasoning --tensor-parallel 1 --limit-mm-per-prompt.image 0 --threads 1 --max-model-len 1k"
    )
    files = ["-i", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl"]
    finished = run("livepath", "generate", scripted, *files, *flags.split())
    assert "--enable-reasoning has no effect" in finished.stderr
    limited, refused = (
        json.loads(line)["response"] for line in (tmp_path / "out.jsonl").read_text().splitlines()
    )
    assert parts(limited["body"])[1] == "The quick"
    assert refused["body"]["error"]["param"] == "mirostat"
