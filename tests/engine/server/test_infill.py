"""Fill-in-the-middle, on each route that has it and for each convention."""

import json

import httpx
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from livepath.checkpoint import TokenizerFiles
from livepath.inputs.infill import find_infill
from livepath.text import Tokenizer as Vocabulary
from tests.engine.server.talking import frames

MIDDLE = "total = a + b\n    return total\n\nprint(1)"
GAP = {"input_prefix": "def add(a, b):\n    ", "input_suffix": "\n# end"}


def sentencepiece_with(*marks):
    """It adds a BOS, and a space before a text."""
    names = ["<s>", "▁", *(f"<0x{byte:02X}>" for byte in range(256)), *marks]
    tokenizer = Tokenizer(
        models.BPE({name: index for index, name in enumerate(names)}, [], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.add_special_tokens(["<s>", *marks])
    return Vocabulary(TokenizerFiles(tokenizer.to_str(), None, {}))


@pytest.mark.parametrize(
    ("marks", "published"),
    [
        ("<|fim_prefix|> <|fim_suffix|> <|fim_middle|>", "{0}a{1}z{2}"),
        ("<fim_prefix> <fim_suffix> <fim_middle>", "{0}a{1}z{2}"),
        ("<fim-prefix> <fim-suffix> <fim-middle>", "{0}a{1}z{2}"),
        ("<\uff5cfim▁begin\uff5c> <\uff5cfim▁hole\uff5c> <\uff5cfim▁end\uff5c>", "{0}a{1}z{2}"),
        ("<|code_prefix|> <|code_suffix|> <|code_middle|>", "{0}a{1}z{2}"),
        ("▁<PRE> ▁<SUF> ▁<MID>", " <PRE> a <SUF>z <MID>"),
        ("<[fim-prefix]> <[fim-suffix]> <[fim-middle]>", "{1}z{0}a{2}"),
        ("[PREFIX] [SUFFIX]", "[SUFFIX]z[PREFIX] a"),
    ],
)
def test_each_convention(marks, published):
    vocabulary = sentencepiece_with(*marks.split())
    prompt = find_infill(vocabulary, 100).prompt("a", "z")
    assert vocabulary.decode(prompt.token_ids) == "<s>" + published.format(*marks.split()).replace("▁", " ")
    assert find_infill(sentencepiece_with(*marks.split()[1:]), 100) is None


def test_what_does_not_fit_is_cut_furthest_from_the_gap():
    vocabulary = sentencepiece_with("<PRE>", "<SUF>", "<MID>", "<|repo_name|>", "<|file_sep|>")

    def fitted(context, prefix, suffix):
        prompt, is_cut = find_infill(vocabulary, context).fitted_prompt(prefix, suffix, "m", [("f", "x")], 1)
        return vocabulary.decode(prompt.token_ids).removeprefix("<s>"), is_cut

    others = "<|repo_name|>myproject\n<|file_sep|>f\nx<|file_sep|>filename\n"
    assert fitted(100, "ab", "yz") == (f"{others}<PRE> ab<SUF>yz<MID>m", False)
    assert fitted(14, "0123456789", "abcdefghij") == ("<PRE>456789<SUF>ab<MID>m", True)
    assert fitted(14, "0", "abcdefghij" * 10**6) == ("<PRE> 0<SUF>abcdef<MID>m", True)


def test_suffix_on_completions(sdk, http):
    prefix = "x = '<|fim_middle|>'"
    reply = sdk.completions.create(
        model="reciter", prompt=prefix, suffix="z", max_tokens=50, extra_body={"return_token_ids": True}
    )
    (choice,) = reply.choices
    assert (choice.text, choice.finish_reason) == (MIDDLE, "stop")
    seen = http.post("/detokenize", json={"tokens": choice.prompt_token_ids}).json()["prompt"]
    assert seen == f"<|bos|><|fim_prefix|>{prefix}<|fim_suffix|>z<|fim_middle|>"
    assert choice.prompt_token_ids.count(choice.prompt_token_ids[-1]) == 1  # the user's stays text
    for fields in ({"prompt": [1]}, {"prompt": "a", "echo": True}):
        assert (
            http.post("/v1/completions", json=fields | {"suffix": "z"}).json()["error"]["param"] == "suffix"
        )


def test_suffix_on_ollama_s_generate(http):
    assert http.post("/api/generate", json={"suffix": "z", "stream": False}).json()["response"] == MIDDLE


@pytest.mark.parametrize(
    ("fields", "content", "stop_type"),
    [
        ({}, MIDDLE, "eos"),
        ({"prompt": "total = a + b"}, MIDDLE.removeprefix("total = a + b"), "eos"),
        ({"n_predict": 1}, "total = a + b", "limit"),
        ({"n_predict": 0}, "", "limit"),
        ({"stop": ["\n\n"]}, "total = a + b\n    return total", "word"),
        ({"n_indent": 4}, "total = a + b\n    return total\n\n", "limit"),
        ({"t_max_predict_ms": 1e-9}, "total = a + b", "limit"),
    ],
)
def test_infill_whole_and_streamed(http, fields, content, stop_type):
    whole = http.post("/infill", json=GAP | fields).json()
    assert (whole["content"], whole["stop_type"], whole["truncated"]) == (content, stop_type, False)
    *pieces, last = frames(http.post("/infill", json=GAP | fields | {"stream": True}))
    assert ("".join(piece["content"] for piece in pieces), last["stop"]) == (content, True)


def test_the_request_that_llama_vim_sends(http):
    body = GAP | {
        "input_extra": [{"text": "import os\n", "time": [1, 2], "filename": "a.py"}],
        "samplers": ["top_k", "top_p", "infill"],
        "response_fields": ["content", "timings/predicted_n", "truncated"],
    }
    body |= {
        "id_slot": 0,
        "prompt": "",
        "cache_prompt": True,
        "t_max_prompt_ms": 500,
        "t_max_predict_ms": 60_000,
    }
    reply = json.loads(http.post("/infill", json=body).text)
    assert reply == {"content": MIDDLE, "timings/predicted_n": 5, "truncated": False}


def test_a_model_without_the_tokens_refuses(tiny_url):
    for route, body in {
        "/infill": GAP,
        "/v1/completions": {"prompt": "a", "suffix": "z"},
        "/api/generate": {"prompt": "a", "suffix": "z"},
    }.items():
        response = httpx.post(tiny_url + route, json=body)
        assert (response.status_code, "cannot fill in the middle" in response.text) == (400, True)
