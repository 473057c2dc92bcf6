"""Says at start-up how a model's calls and reasoning will be read, and warns if they cannot be."""

import logging

from livepath.inputs.chat_template import ChatTemplate
from livepath.inputs.template_traits import PROBE_ARGUMENTS, PROBE_TOOL
from livepath.outputs.answer import answer_of
from livepath.outputs.parser import AnswerParser
from livepath.text import AnswerStyle
from livepath.text.markup import CallFormat
from livepath.text.tools import json_value, read_tools

_log = logging.getLogger(__name__)


def report_formats(template: ChatTemplate | None) -> None:
    if template is None:
        return
    formats = template.formats
    _log.info(formats.describe())
    # Probes start the sandbox, which a template that mentions neither can do without.
    if not any(word in template.source for word in ("tool", "reasoning", "think")):
        return
    traits = template.traits
    written = traits.written_call
    if not (
        _reads_back(formats.calls, written) if written else formats.knows_calls or not traits.shows_tools
    ):
        _log.warning(
            "This model's chat template has a format of tool calls that %s, so the model's own calls will "
            "come back as content. tool_choice can still force one. --tool-call-parser names other formats.",
            f"the {formats.calls.names[0]} parser cannot read" if formats.knows_calls else "is not known",
        )
    if formats.lacks_reasoning and traits.reasoning_place is not None:
        _log.warning(
            "This model's chat template has a format of reasoning that is not known, so the model's "
            "reasoning will come back as content. --reasoning-parser names other formats."
        )


def _reads_back(layout: CallFormat, written: str) -> bool:
    style = AnswerStyle(calls=layout, tools={tool.name: tool for tool in read_tools([PROBE_TOOL])})
    calls = answer_of(AnswerParser(style).feed(written, last=True)).calls
    return any(call.name in style.tools and json_value(call.arguments) == PROBE_ARGUMENTS for call in calls)
