"""The formats of tool calls and of reasoning that we know, and how a chat template shows which it uses."""

from dataclasses import replace
from typing import TypeVar

from livepath.text.harmony import HARMONY_CALLS, HARMONY_REASONING
from livepath.text.markup import GEMMA_QUOTE, HERMES, CallFormat, ReasoningFormat, Tags

_QWEN_XML = CallFormat(
    names=("qwen3_coder", "qwen3_xml", "step3p5"),
    signs=("<tool_call>", "<function=", "<parameter="),
    openers=("<tool_call>", "<function="),
    start=("<tool_call>", "<function="),
    after_name=(">",),
    tags=Tags("<parameter=", (">",), "</parameter>", padding="\n"),
    end=("</function>", "</tool_call>"),
)
_GLM = CallFormat(
    names=("glm45", "glm47"),
    signs=("<tool_call>", "<arg_key>"),
    openers=("<tool_call>",),
    start=("<tool_call>",),
    after_name=(),
    tags=Tags("<arg_key>", ("</arg_key>", "<arg_value>"), "</arg_value>"),
    end=("</tool_call>",),
)
_LLAMA = CallFormat(
    names=("llama3_json", "llama4_json"),
    signs=('{"name": ', '"parameters": '),
    openers=("<|python_tag|>",),
    between=("; ",),
    arguments_key="parameters",
    bare="{",
)
_MISTRAL_LIST = CallFormat(
    names=("mistral",),
    signs=("[TOOL_CALLS]",),
    openers=("[TOOL_CALLS]",),
    before=("[TOOL_CALLS]", "["),
    between=(", ",),
    after=("]",),
)
_MISTRAL = CallFormat(
    names=("mistral",),
    signs=("[TOOL_CALLS]", "[ARGS]"),
    openers=("[TOOL_CALLS]",),
    start=("[TOOL_CALLS]",),
    id_marker="[CALL_ID]",
    after_name=("[ARGS]",),
)
_GRANITE = CallFormat(
    names=("granite",),
    signs=("<|tool_call|>",),
    openers=("<|tool_call|>", "<tool_call>"),
    before=("<|tool_call|>", "["),
    between=(", ",),
    after=("]",),
    bare="[",
)
_GEMMA = CallFormat(
    names=("gemma4",),
    signs=("<|tool_call>",),
    openers=("<|tool_call>",),
    start=("<|tool_call>", "call:"),
    after_name=(),
    syntax="gemma",
    end=("<tool_call|>",),
    tokens=(GEMMA_QUOTE,),
    stops=("<|tool_response>", "<turn|>"),
)


def _listed(names: tuple[str, ...], opener: str, *closer: str) -> CallFormat:
    """A JSON list of calls after a marker."""
    return CallFormat(
        names=names,
        signs=(opener,),
        openers=(opener,),
        before=(opener, "["),
        between=(", ",),
        after=("]", *closer),
    )


_LFM = replace(_listed(("lfm2",), "<|tool_call_start|>", "<|tool_call_end|>"), after_name=(), syntax="python")
_PYTHONIC = replace(
    _listed(("pythonic",), "<|python_tag|>"),
    signs=("[func_name1(",),
    after_name=(),
    syntax="python",
    bare="[",
)
# Phi-4-mini writes the first of these with its own template, and the second when a prompt asks for it.
_PHI = replace(
    _listed(("phi4_mini_json",), "<|tool_call|>", "<|/tool_call|>"),
    signs=("<|/tool|>",),
    openers=("<|tool_call|>", "functools["),
    bare="[",
)
_FUNCTOOLS = replace(_PHI, signs=("functools[",), before=("functools[",), after=("]",), bare="{")
_COHERE = replace(
    _listed(("cohere_command3", "cohere_command4"), "<|START_ACTION|>", "<|END_ACTION|>"),
    name_key="tool_name",
    arguments_key="parameters",
)
_FUNCTIONARY = CallFormat(
    names=("functionary",),
    signs=("<function=", "<|eom_id|>"),
    openers=("<function=",),
    start=("<function=",),
    after_name=(">",),
    end=("</function>",),
)
_SEED = replace(
    _QWEN_XML,
    names=("seed_oss",),
    signs=("<seed:tool_call>",),
    openers=("<seed:tool_call>", "<function="),
    start=("<seed:tool_call>", "\n", "<function="),
    end=("</function>", "\n", "</seed:tool_call>"),
)
_MINICPM = CallFormat(
    names=("minicpm5",),
    signs=("<function name=", "<param name="),
    openers=("<function",),
    start=("<function", " ", 'name="'),
    after_name=('">',),
    tags=Tags("<param", (">",), "</param>", verbatim=("<![CDATA[", "]]>")),
    end=("</function>",),
)
_KIMI = CallFormat(
    names=("kimi_k2",),
    signs=("<|tool_calls_section_begin|>",),
    openers=("<|tool_calls_section_begin|>", "<|tool_call_begin|>"),
    before=("<|tool_calls_section_begin|>",),
    start=("<|tool_call_begin|>", "functions."),
    id_marker=":",
    after_name=("<|tool_call_argument_begin|>",),
    end=("<|tool_call_end|>",),
    after=("<|tool_calls_section_end|>",),
)


def _invoked(name: str, signs: tuple[str, ...], block: str, prefix: str = "") -> CallFormat:
    """`<invoke name="NAME">` and its parameters, inside a block. Each tag's name starts with the prefix."""
    invoke = f'<{prefix}invoke name="'
    return CallFormat(
        names=(name,),
        signs=signs,
        openers=(f"<{prefix}{block}>", invoke),
        before=(f"<{prefix}{block}>", "\n"),
        start=(invoke,),
        after_name=('">',),
        tags=Tags(f"<{prefix}parameter", (">",), f"</{prefix}parameter>"),
        end=(f"</{prefix}invoke>", "\n"),
        after=(f"</{prefix}{block}>",),
        tokens=(prefix,),
    )


def _deepseek(words: str) -> str:
    return f"<\uff5c{words}\uff5c>".replace(" ", "\u2581")


_DEEPSEEK_V31 = CallFormat(
    names=("deepseek_v31",),
    signs=(_deepseek("tool calls begin"),),
    openers=(_deepseek("tool calls begin"), _deepseek("tool call begin")),
    before=(_deepseek("tool calls begin"),),
    start=(_deepseek("tool call begin"),),
    after_name=(_deepseek("tool sep"),),
    end=(_deepseek("tool call end"),),
    after=(_deepseek("tool calls end"),),
)
_DEEPSEEK_V3 = replace(
    _DEEPSEEK_V31,
    names=("deepseek_v3",),
    signs=(*_DEEPSEEK_V31.signs, "```json"),
    start=(*_DEEPSEEK_V31.start, "function", _deepseek("tool sep")),
    after_name=("\n", "```json", "\n"),
    end=("\n", "```", *_DEEPSEEK_V31.end),
    between=("\n",),
)

_DSML = "\uff5cDSML\uff5c"

_THINK = ReasoningFormat(
    names=("qwen3", "deepseek_r1", "deepseek_v3", "glm45", "kimi_k2", "minimax_m2", "step3p5"),
    signs=("<think>",),
    start="<think>",
    end="</think>",
)

# Each comes before any whose signs it shares. With no signs, a name means the first that has it.
CALL_FORMATS = (
    HARMONY_CALLS,
    _GEMMA,
    _invoked("deepseek_v32", (_DSML, "function_calls"), "function_calls", _DSML),
    _invoked("deepseek_v4", (_DSML,), "tool_calls", _DSML),
    _invoked("minimax_m2", ("<minimax:tool_call>",), "minimax:tool_call"),
    _KIMI,
    _SEED,
    _MINICPM,
    _COHERE,
    _LFM,
    _PYTHONIC,
    _PHI,
    _FUNCTOOLS,
    _listed(("nemotron_json",), "<TOOLCALL>", "</TOOLCALL>"),
    _listed(("jamba", "minimax"), "<tool_calls>", "</tool_calls>"),
    _DEEPSEEK_V3,
    _DEEPSEEK_V31,
    _MISTRAL,
    _MISTRAL_LIST,
    _GLM,
    _QWEN_XML,
    _GRANITE,
    HERMES,
    replace(_LFM, signs=("List of tools: ", "<|im_start|>")),  # LFM2's first templates never write a call
    _FUNCTIONARY,
    _LLAMA,
    replace(_LLAMA, signs=("<|python_tag|>",)),
)
REASONING_FORMATS = (
    HARMONY_REASONING,
    ReasoningFormat(names=("gemma4",), signs=("<|channel>",), start="<|channel>thought", end="<channel|>"),
    ReasoningFormat(names=("seed_oss",), signs=("<seed:think>",), start="<seed:think>", end="</seed:think>"),
    ReasoningFormat(
        names=("cohere_command3", "cohere_command4"),
        signs=("<|START_THINKING|>",),
        start="<|START_THINKING|>",
        end="<|END_THINKING|>",
    ),
    ReasoningFormat(
        names=("apriel",),
        signs=("[BEGIN FINAL RESPONSE]",),
        start="Here are my reasoning steps:",
        end="[BEGIN FINAL RESPONSE]",
        around_answer=("", "[END FINAL RESPONSE]"),
    ),
    ReasoningFormat(
        names=("granite",),
        signs=("Here is my thought process:",),
        start="Here is my thought process:",
        end="Here is my response:",
    ),
    ReasoningFormat(
        names=("granite",),
        signs=("<think></think>", "<response></response>"),
        start="<think>",
        end="</think>",
        around_answer=("<response>", "</response>"),
    ),
    _THINK,
    replace(_THINK, signs=("</think>",)),
    ReasoningFormat(names=("mistral",), signs=("[THINK]",), start="[THINK]", end="[/THINK]"),
)

Format = TypeVar("Format", bound=CallFormat | ReasoningFormat)


def choose_format(formats: tuple[Format, ...], name: str, template: str) -> Format | None:
    """The one that the template shows signs of. A name other than `auto` is obeyed even with no signs."""
    named = [layout for layout in formats if name in ("auto", *layout.names)]
    for layout in named:
        if all(sign in template for sign in layout.signs):
            return layout
    return named[0] if named and name != "auto" else None
