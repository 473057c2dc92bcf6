from dataclasses import dataclass, field

from livepath.multimodal import MultimodalItem
from livepath.text import AnswerStyle


@dataclass(frozen=True)
class Prompt:
    token_ids: list[int]
    text: str | None = None
    style: AnswerStyle = field(default_factory=AnswerStyle)
    sounds: tuple[MultimodalItem, ...] = ()
