"""A model's parsed answer: as events while it streams, and as a whole at the end."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby


@dataclass(frozen=True)
class Content:
    text: str


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class CallStart:
    index: int
    id: str
    name: str


@dataclass(frozen=True)
class CallArguments:
    index: int
    text: str


@dataclass(frozen=True)
class CallEnd:
    index: int
    complete: bool  # false if the arguments were cut short, or are not a JSON object


Event = Content | Reasoning | CallStart | CallArguments | CallEnd


@dataclass
class ToolCall:
    id: str
    name: str
    arguments: str = ""
    complete: bool = False


@dataclass
class Answer:
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)


def joined(events: Iterable[Event]) -> list[Event]:
    """The same events, with each run of text pieces as one."""
    result: list[Event] = []
    for _, group in groupby(events, type):
        run = list(group)
        pieces = [event for event in run if isinstance(event, Content | Reasoning | CallArguments)]
        result += [replace(pieces[0], text="".join(piece.text for piece in pieces))] if pieces else run
    return result


def answer_of(events: Iterable[Event]) -> Answer:
    answer = Answer()
    for event in joined(events):
        if isinstance(event, Content):
            answer.content += event.text
        elif isinstance(event, Reasoning):
            answer.reasoning += event.text
        elif isinstance(event, CallStart):
            answer.calls.append(ToolCall(event.id, event.name))
        elif isinstance(event, CallArguments):
            answer.calls[event.index].arguments += event.text
        else:
            answer.calls[event.index].complete = event.complete
    return answer
