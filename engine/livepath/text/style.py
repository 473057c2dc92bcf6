"""What a prompt invites the model to write, which the grammar enforces and the parser expects."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from livepath.text import harmony
from livepath.text.markup import CallFormat, ReasoningFormat
from livepath.text.tools import Tool


@dataclass(frozen=True, kw_only=True)
class AnswerStyle:
    """What the answer to one prompt may hold. The default is plain text."""

    reasoning: ReasoningFormat | None = None
    starts_in_reasoning: bool = False
    calls: CallFormat | None = None
    tools: Mapping[str, Tool] = field(default_factory=dict)  # those that may be called, by name
    must_call: bool = False
    one_call: bool = False

    @property
    def is_harmony(self) -> bool:
        return self.reasoning is harmony.HARMONY_REASONING or self.calls is harmony.HARMONY_CALLS

    @property
    def end_of_reasoning(self) -> str:
        """What is forced when the budget is spent. In Harmony, it also begins the next message."""
        if self.reasoning is harmony.HARMONY_REASONING:
            header = "" if self.calls else f"{harmony.CHANNEL}final{harmony.MESSAGE}"
            return harmony.END + harmony.NEXT_MESSAGE + header
        return self.reasoning.end if self.reasoning else ""

    @property
    def markers(self) -> set[str]:
        if self.is_harmony:
            return set(harmony.MARKERS)
        return {marker for layout in (self.reasoning, self.calls) if layout for marker in layout.markers}
