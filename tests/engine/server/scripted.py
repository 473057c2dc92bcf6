"""A checkpoint that recites. Each token decides the next, and a message that is a cue picks the script."""

import json
from itertools import pairwise

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

BOS, START, END, OTHER_END, SILENCE = SPECIAL = ["<|bos|>", "<|start|>", "<|end|>", "<|eot|>", "<|hush|>"]
FIM_PREFIX, FIM_SUFFIX, FIM_MIDDLE, FIM_PAD = FIM = [
    f"<|fim_{word}|>" for word in ("prefix", "suffix", "middle", "pad")
]
MARKDOWN = [
    "# Rivers\n\nSome are **long**, some *slow*, and `<b>` is code.\n\n",
    "1. Nile\n   - Blue\n   - White\n2. [Amazon](https://example.com/a_(b))\n\n> Still waters\n\n",
    "| River | km |\n|---|---|\n| Nile | 6650 |\n\n```python\nif a < b:\n    print('**')\n```\n\n",
    "<img src=x onerror=\"document.title='run'\"><script>document.title='run'</script> ",
    "[click](javascript:document.title='run') ![chart](https://example.com/secret.png) snake_case_name",
]
SCRIPTS = [
    ["@fox", "The quick", " brown", " fox", " jumps", END],
    ["@emoji", *"😀".encode(), 0xFF, END],
    ["@think", "<think>", "Six by", " seven.", "</think>", "It is 42.", END],
    [
        *("@call", "Checking.", "<tool", '_call>\n{"name": "wea', 'ther", "arguments": {"city"', ': "Par'),
        *(
            'is", "days": 2}}\n</tool_call>',
            '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Rome"}}',
        ),
        *("\n</tool_call>", END),
    ],
    ["@patch", '<tool_call>{"name": "patch", "arguments": {"input": "one\\n', 'two"}}</tool_call>', END],
    ["@space", '<tool_call>\n{"name": "files__list", "arguments": {}}\n</tool_call>', END],
    ["@xml", "<tool_call><function=weather><parameter=city>\n02134\n</parameter>", "<parameter=days>\nsoon"],
    ["<parameter=days>\nsoon", "\n</parameter></function></tool_call>", END],
    ["@eot", "Bye.", OTHER_END],
    ["@nothing", END],
    ["@markdown", *MARKDOWN, END],
    ["@endless", " again", " again"],
    ["@silent", SILENCE, SILENCE],
    ["@nan"],
    [FIM_MIDDLE, "total = a + b", "\n    return total", "\n\nprint", "(1)", FIM_PAD, "never"],
]
UNCUED = ["Hello", " there.", END]
TEMPLATE = """{{ bos_token }}
{%- if tools %}<|start|>tools
Call one in <tool_call> tags: {{ tools | tojson }}<|end|>{% endif %}
{%- for message in messages %}
{%- if message.role == 'system' and not loop.first %}{{ raise_exception('system comes first') }}{% endif %}
{%- if message.content == '@refuse' %}{{ raise_exception('not that') }}{% endif %}
{{- '<|start|>' + message.role + '\\n' }}
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content }}
{%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n' }}
{%- if enable_thinking %}<think>
{%- elif messages[-1].content.startswith('@') %}{{ messages[-1].content }}{% endif %}
{%- endif %}"""
_WIDTH = 96
_GAIN = 48 / _WIDTH**0.5  # so that a scripted token's logit is 48


def _byte_names():
    """Byte-level vocabularies write printable bytes as themselves, and the others from U+0100 on."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    stand_ins = (letter for letter in alphabet if ord(letter) > 255)
    return [chr(byte) if chr(byte) in alphabet else next(stand_ins) for byte in range(256)]


def save_scripted(folder):
    tokenizer = Tokenizer(models.BPE({name: byte for byte, name in enumerate(_byte_names())}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    pieces = dict.fromkeys(piece for script in (*SCRIPTS, UNCUED) for piece in script)
    tokenizer.add_tokens([piece for piece in pieces if isinstance(piece, str) and piece not in SPECIAL])
    tokenizer.add_tokens(FIM)  # they are not special in Qwen's vocabulary either
    tokenizer.post_processor = processors.TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, 256)])
    tokenizer.save(str(folder / "tokenizer.json"))

    def token(piece):
        return piece if isinstance(piece, int) else tokenizer.token_to_id(piece)

    # A scripted token is embedded on an axis of its own, and all the others on the first.
    size = tokenizer.get_vocab_size()
    embedding, head = torch.zeros(size, _WIDTH), torch.zeros(size, _WIDTH)
    embedding[:, 0], head[token(UNCUED[0]), 0] = 1, _GAIN
    for axis, (piece, following) in enumerate(
        (pair for each in (*SCRIPTS, UNCUED) for pair in pairwise(each)), 1
    ):
        embedding[token(piece)], head[token(following), axis] = torch.eye(_WIDTH)[axis], _GAIN
    embedding[token("@nan")] = torch.nan

    weights = {"model.embed_tokens": embedding, "lm_head": head, "model.norm": torch.ones(_WIDTH)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        weights[f"model.layers.0.{name}"] = torch.ones(_WIDTH)
    for name in (*(f"self_attn.{each}" for each in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        weights[f"model.layers.0.{name}_proj"] = torch.zeros(_WIDTH, _WIDTH)
    save_file(
        {f"{name}.weight": each.bfloat16() for name, each in weights.items()}, folder / "model.safetensors"
    )

    shape = {"vocab_size": size, "hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_hidden_layers": 1}
    for name, content in {
        "config": {
            "model_type": "llama",
            "num_attention_heads": 1,
            "max_position_embeddings": 1 << 20,
            **shape,
        },
        "generation_config": {"eos_token_id": token(OTHER_END), "temperature": 0.5},
        "tokenizer_config": {"bos_token": BOS, "eos_token": END, "chat_template": TEMPLATE},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
