"""Mistral's chat format, by version. Its tokenizers name a version, and hold no template."""

_TURNS = """<s>
{%- set offered = namespace(at=-1) %}
{%- for message in messages %}
  {%- if message.role == 'user' and OFFERS %}{% set offered.at = loop.index0 %}{% endif %}
{%- endfor %}
{%- for message in messages %}
  {%- if message.role == 'system' %}
    {{- '[SYSTEM_PROMPT]' + message.content + '[/SYSTEM_PROMPT]' }}
  {%- elif message.role == 'user' %}
    {%- if tools and loop.index0 == offered.at %}
      {{- '[AVAILABLE_TOOLS]' + tools | tojson + '[/AVAILABLE_TOOLS]' }}
    {%- endif %}
    {{- '[INST]' + message.content + '[/INST]' }}
  {%- elif message.role == 'tool' %}
    {{- '[TOOL_RESULTS]' + ANSWERS + message.content + '[/TOOL_RESULTS]' }}
  {%- else %}
    THINKS
    {{- message.content.rstrip(' ') }}
    {%- for call in message.tool_calls | default([]) %}
      WRITES
    {%- endfor %}
    {{- '</s>' }}
  {%- endif %}
{%- endfor %}"""
_ANSWERED_ID = "message.tool_call_id | default('') + '[TOOL_CONTENT]'"
_LISTED_CALL = """{{- '[TOOL_CALLS][' if loop.first else ', ' }}
      {{- {'name': call.function.name, 'arguments': call.function.arguments, 'id': call.id} | tojson }}
      {{- ']' if loop.last }}"""
_NAME, _ARGUMENTS = (
    "{{- '[TOOL_CALLS]' + call.function.name }}",
    "[ARGS]{{ call.function.arguments | tojson }}",
)
_THOUGHT = "{%- if message.reasoning %}[THINK]{{ message.reasoning }}[/THINK]{% endif %}"
# Which user's turn the tools come before, what opens a tool's result, and how a call is written.
_VERSIONS = {
    "v7": ("true", _ANSWERED_ID, _LISTED_CALL),
    "v11": ("true", _ANSWERED_ID, _NAME + "[CALL_ID]{{ call.id }}" + _ARGUMENTS),
    "v13": ("offered.at < 0", "''", _NAME + _ARGUMENTS),
}
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def mistral_template(version: str, has_reasoning: bool = False) -> str | None:
    """`has_reasoning` says that the vocabulary has the markers that Magistral reasons between."""
    if version not in _VERSIONS:
        return None
    offers, answers, writes = _VERSIONS[version]
    turns = _TURNS.replace("    THINKS\n", f"    {_THOUGHT}\n" * has_reasoning)
    return turns.replace("OFFERS", offers).replace("ANSWERS", answers).replace("WRITES", writes)
