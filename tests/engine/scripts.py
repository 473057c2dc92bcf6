"""A tiny model that says what a test tells it to, as far as a grammar allows, and templates for it."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from tokenizers import AddedToken, Tokenizer

from livepath import SamplingParams
from livepath.sampling.sampler import SamplingState
from tests.engine.checkpoints import END, save_llama


def deepseek(text):
    """DeepSeek's markers, from `(calls begin)` and the like."""
    for words in ("calls begin", "calls end", "call begin", "call end", "sep"):
        text = text.replace(f"({words})", f"<\uff5ctool {words}\uff5c>".replace(" ", "\u2581"))
    return text


SPECIAL = ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "<|tool_call|>", "<|python_tag|>"]
SPECIAL += ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"]
SPECIAL += ["<|tool_call>", '<|"|>', "<|tool_response>", "<|channel>", "<channel|>", "<|tool_call_start|>"]
ADDED = ["<tool_call|>", "<tool_call>", "</tool_call>", deepseek("(calls begin)"), deepseek("(call begin)")]


def save_marked(folder):
    """As in real vocabularies, some markers are control tokens, some plain tokens, and the rest are spelt."""
    save_llama(folder, vocab_size=288)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ADDED])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def saying(llm, text):
    return saying_tokens(llm.get_tokenizer().encode(text))


@contextmanager
def saying_tokens(script):
    process_logits = SamplingState.process_logits

    def steered(state, logits):
        logits[script[state._generated] if state._generated < len(script) else END] += 1000
        process_logits(state, logits)

    with patch.multiple(SamplingState, process_logits=steered, has_logit_processors=lambda _: True):
        yield


QUESTION = [{"role": "user", "content": "Q"}]


def reply(llm, text, params=None, messages=QUESTION, **options):
    with saying(llm, text):
        sampling = SamplingParams(**{"max_tokens": 400, "temperature": 0} | (params or {}))
        return llm.chat(messages, sampling, **options)[0].outputs[0]


def tool(name, strict=None, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


class Family(NamedTuple):
    each_call: str  # Jinja, with the call's function as `f`
    said: str  # a call of `weather` with WEATHER, and one of `now`

    @property
    def template(self):
        return (
            "{% for t in tools or [] %}{{ t.function.name }} {% endfor %}"
            "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}"
            "{% for call in m.tool_calls %}{% set f = call.function %}" + self.each_call + "{% endfor %}"
            "<|im_end|>{% endfor %}<|im_start|>assistant:"
        )


WEATHER = {"zip": "02134", "days": 3}
_JSON = '{"zip": "02134", "days": 3}'
_FIRST, _SECOND = f'{{"name": "weather", "arguments": {_JSON}}}', '{"name": "now", "arguments": {}}'
FAMILIES = {
    "hermes": Family(
        "<tool_call>{{ f | tojson }}</tool_call>",
        f"<tool_call>\n{_FIRST}\n</tool_call>\n<tool_call>\n{_SECOND}\n</tool_call>",
    ),
    "qwen xml": Family(
        "<tool_call><function={{ f.name }}>{% for k in f.arguments %}<parameter={{ k }}>{{ f.arguments[k] }}"
        "</parameter>{% endfor %}</function></tool_call>",
        "<tool_call>\n<function=weather>\n<parameter=zip>\n02134\n</parameter>\n<parameter=days>\n3\n"
        "</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=now>\n</function>\n</tool_call>",
    ),
    "glm": Family(
        "<tool_call>{{ f.name }}{% for k in f.arguments %}<arg_key>{{ k }}</arg_key>"
        "<arg_value>{{ f.arguments[k] }}</arg_value>{% endfor %}</tool_call>",
        "<tool_call>weather\n<arg_key>zip</arg_key>\n<arg_value>02134</arg_value>\n<arg_key>days</arg_key>"
        "<arg_value>3</arg_value>\n</tool_call><tool_call>now</tool_call>",
    ),
    "llama": Family(
        '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}',
        f"{_FIRST}; {_SECOND}".replace("arguments", "parameters"),
    ),
    "mistral list": Family("[TOOL_CALLS][{{ f | tojson }}]", f"[TOOL_CALLS][{_FIRST}, {_SECOND}]"),
    "mistral": Family(
        "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        f"[TOOL_CALLS]weather[ARGS]{_JSON}[TOOL_CALLS]now[ARGS]{{}}",
    ),
    "deepseek v3": Family(
        deepseek(
            "(calls begin)(call begin)function(sep){{ f.name }}\n```json\n{{ '' + f.arguments }}```(call end)"
        ),
        deepseek(
            f"(calls begin)(call begin)function(sep)weather\n```json\n{_JSON}\n```(call end)\n"
            "(call begin)function(sep)now\n```json\n{}\n```(call end)(calls end)"
        ),
    ),
    "deepseek v3.1": Family(
        deepseek("(calls begin)(call begin){{ f.name }}(sep){{ f.arguments | tojson }}(call end)"),
        deepseek(
            f"(calls begin)(call begin)weather(sep){_JSON}(call end)"
            f"(call begin)now(sep){{}}(call end)(calls end)"
        ),
    ),
    "granite": Family("<|tool_call|>[{{ f | tojson }}]", f"<|tool_call|>[{_FIRST}, {_SECOND}]"),
    "gemma": Family(
        "<|tool_call>call:{{ f.name }}{{ '{' }}{% for k in f.arguments %}"
        '{{ k }}:<|"|>{{ f.arguments[k] }}<|"|>,{% endfor %}}<tool_call|>',
        '<|tool_call>call:weather{zip:<|"|>02134<|"|>,days:3}<tool_call|><|tool_call>call:now{}<tool_call|>',
    ),
    "lfm": Family(
        '<|tool_call_start|>[{{ f.name }}({% for k in f.arguments %}{{ k }}="{{ f.arguments[k] }}",'
        "{% endfor %})]<|tool_call_end|>",
        '<|tool_call_start|>[weather(zip="02134", days=3), now()]<|tool_call_end|>',
    ),
    "phi": Family(
        "{# <|/tool|> #}<|tool_call|>[{{ f | tojson }}]", f"<|tool_call|>[{_FIRST}, {_SECOND}]<|/tool_call|>"
    ),
    "minimax": Family(
        '<minimax:tool_call><invoke name="{{ f.name }}">{{ f.arguments | tojson }}</invoke>',
        '<minimax:tool_call>\n<invoke name="weather">\n<parameter name="zip">02134</parameter>\n'
        '<parameter name="days">3</parameter>\n</invoke>\n<invoke name="now">\n</invoke>\n'
        "</minimax:tool_call>",
    ),
}
TOOLS = [tool("weather", zip={"type": "string"}, days={"type": "integer"}), tool("now")]
# The variable `tail` ends the prompt.
THINKING = FAMILIES["hermes"].template + "{{ tail }}{# <think> #}"
