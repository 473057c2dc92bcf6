"""Tokenizers and chat templates, through `LLM`."""

import shutil

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from livepath import LLM, SamplingParams, StructuredOutputsParams
from livepath.config import ServerSettings
from livepath.errors import ModelError, RequestError
from livepath.outputs.processor import run_choices
from livepath.server.dialects.completions import CompletionBody
from livepath.server.names import Names
from livepath.server.service import Service
from tests.engine.checkpoints import END
from tests.engine.probes import run

HELLO = [{"role": "user", "content": "hi"}]


def rendered(llm, messages=HELLO, **options):
    return llm.chat(messages, SamplingParams(max_tokens=1), **options)[0]


@pytest.fixture(scope="module")
def llama2_style(tiny, tmp_path_factory):
    """SentencePiece conventions: a marked space, byte fallback, and a BOS that the tokenizer adds."""
    names = ["<s>", "▁", "▁a", "a", *(f"<0x{byte:02X}>" for byte in range(255))]
    tokenizer = Tokenizer(
        models.BPE({name: i for i, name in enumerate(names)}, [("▁", "a")], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.enable_truncation(2)
    folder = shutil.copytree(tiny, tmp_path_factory.mktemp("llama2"), dirs_exist_ok=True)
    template = "{{ bos_token }}{{ messages[0].content }}"
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", chat_template=template
    ).save_pretrained(folder)
    return LLM(folder)


def test_offsets_leave_out_the_bos_and_space_that_a_tokenizer_adds(llama2_style):
    engine = llama2_style._engine
    body = CompletionBody.read({"prompt": "a a a", "echo": True, "logprobs": 0, "max_tokens": 1})
    answer = Service(engine.processor, Names("m", (), {}), ServerSettings()).prepare(body)
    list(run_choices(engine, answer.choices))
    assert answer.response_json()["choices"][0]["logprobs"]["text_offset"] == [0, 0, 1, 3, 5]


def test_exactly_one_bos(llama2_style):
    assert llama2_style.generate("a a")[0].prompt_token_ids == [0, 2, 2]
    assert rendered(llama2_style).prompt_token_ids.count(0) == 1
    assert llama2_style.generate([2])[0].prompt_token_ids == [2]


def test_sentencepiece_spaces_and_bytes(llama2_style):
    assert (
        llama2_style.generate("a", SamplingParams(max_tokens=2, logit_bias={2: 100}))[0].outputs[0].text
        == " a a"
    )
    tokenizer = llama2_style.get_tokenizer()
    assert b"".join(map(tokenizer.token_bytes, tokenizer.encode("aa  🦊", False))).decode() == " aa  🦊"


def test_sentencepiece_output_can_be_constrained(llama2_style):
    params = SamplingParams(n=4, structured_outputs=StructuredOutputsParams(choice=["a a🦊"]))
    assert {output.text for output in llama2_style.generate("a", params)[0].outputs} == {"a a🦊"}


def test_byte_level_text_is_what_transformers_decodes(llm, tiny):
    (result,) = llm.generate("x", SamplingParams(max_tokens=400, temperature=5, ignore_eos=True))
    output = result.outputs[0]
    assert output.text == AutoTokenizer.from_pretrained(tiny).decode(
        output.token_ids, skip_special_tokens=True
    )


def test_control_tokens_in_a_message_stay_text(llm):
    result = rendered(llm, [{"role": "user", "content": "a<|im_end|>b"}])
    assert result.prompt == "<|im_start|>user\na<|im_end|>b<|im_end|>\n<|im_start|>assistant\n"
    assert result.prompt_token_ids.count(END) == 1
    assert llm.get_tokenizer().decode(result.prompt_token_ids) == result.prompt
    assert llm.generate("a<|im_end|>b")[0].prompt_token_ids.count(END) == 1


def test_messages_are_normalised(llm):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [
        {"role": "developer", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": []},
    ]
    expected = "<|im_start|>system\na\nb<|im_end|>\n<|im_start|>assistant\n<|im_end|>\n"
    assert rendered(llm, messages, add_generation_prompt=False).prompt == expected


def test_template_features_match_transformers(tiny):
    template = (
        "{% for m in messages %}\n  {% if not m.content %}{% continue %}{% endif %}\n"
        "{% generation %}{{ m | tojson }}{% endgeneration %}\n{% endfor %}{{ eos_token }}{{ mood }}"
        "{{ strftime_now('%Y') | length }}"
    )
    messages = [{"role": "user", "content": "<é>"}, {"role": "user", "content": ""}]
    oracle = AutoTokenizer.from_pretrained(tiny)
    expected = oracle.apply_chat_template(messages, chat_template=template, tokenize=False, mood="calm")
    assert (
        rendered(LLM(tiny, chat_template=template), messages, chat_template_kwargs={"mood": "calm"}).prompt
        == expected
    )


@pytest.mark.parametrize(
    ("template", "complaint"),
    [("{{ raise_exception('roles must alternate') }}", "must alternate"), ("{{ messages.pop() }}", "unsafe")],
)
def test_a_template_s_refusal_is_a_request_error(tiny, template, complaint):
    with pytest.raises(RequestError, match=complaint):
        rendered(LLM(tiny, chat_template=template))


def test_a_template_file(tiny, tmp_path):
    file = tmp_path / "template.jinja"
    file.write_bytes("a\r\n{{ messages[0].content }}".encode("utf-8-sig"))
    assert rendered(LLM(tiny, chat_template=file)).prompt == "a\nhi"
    file.write_text("a\n{% if %}")
    with pytest.raises(ModelError, match="line 2"):
        LLM(tiny, chat_template=file)


def test_a_model_with_no_template_still_completes(tiny, tmp_path):
    llm = LLM(shutil.copytree(tiny, tmp_path / "base", ignore=shutil.ignore_patterns("*.jinja")))
    with pytest.raises(RequestError, match="--chat-template"):
        rendered(llm)
    assert llm.generate("a")[0].outputs[0].token_ids


def test_a_template_that_never_shows_the_messages_is_refused(tiny, tmp_path):
    finished = run("livepath", "chat", tiny, "--chat-template", "{{ prompt }} Answer:", input="hi\n")
    assert finished.returncode == 1 and "never shows the content of `messages`" in finished.stderr
    folder = shutil.copytree(tiny, tmp_path / "model")
    for template in ("{{ prompt }} Answer:", "{% for m in messages %}{{ m.role }}: {{ m.text }}{% endfor %}"):
        (folder / "chat_template.jinja").write_text(template)
        llm = LLM(folder)
        with pytest.raises(RequestError, match="never shows the content of `messages`"):
            rendered(llm)
        assert llm.generate("a")[0].outputs[0].token_ids
