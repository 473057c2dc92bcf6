"""What a prompt invites the model to write, which the grammar enforces and the parser expects."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from livepath.text.formats import CallFormat, ReasoningFormat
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
    def markers(self) -> set[str]:
        return {marker for layout in (self.reasoning, self.calls) if layout for marker in layout.markers}
