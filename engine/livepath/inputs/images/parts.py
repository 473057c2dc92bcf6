"""Finds the images in a conversation, in each of the shapes that clients give them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from livepath.errors import RequestError
from livepath.inputs.messages import Message, placeholder, text_of, with_placeholders, without_thinking

_TYPES = ("image_url", "input_image", "image", "image_pil")
_SOURCE_KEYS = ("image_url", "image_pil", "image", "source", "url", "data", "base64")


@dataclass(frozen=True)
class ImagePart:
    """An image as it was given. Errors call it by `name`, which says where the request has it."""

    source: object
    name: str

    @classmethod
    def of(cls, part: Mapping[str, Any], where: str) -> "ImagePart":
        source: object = part
        for _ in range(2):  # as in `image_url.url` and `source.data`
            if isinstance(source, Mapping):
                source = next((source[key] for key in _SOURCE_KEYS if source.get(key) is not None), None)
        return cls(source, f"{where} ({part.get('type', 'image_url')})")


class UnreadableImage(RequestError):
    def __init__(self, part: ImagePart, reason: str, param: str) -> None:
        super().__init__(f"{part.name} cannot be read: {reason}.", param)
        self.reason = reason


class _Mark(str):
    """The text that stands for an image."""


def with_images_replaced(
    messages: Sequence[Message], mark: Callable[[ImagePart], str], takes_images: bool
) -> Sequence[Message]:
    """Gives each message that has images a text for its content, with what `mark` returns for each."""
    if not isinstance(messages, list | tuple):
        return messages  # `read_messages` says what is wrong
    return [
        _with_marks(message, f"messages[{index}]", mark, takes_images)
        if isinstance(message, Mapping)
        and (message.get("images") or isinstance(message.get("content"), list))
        else message
        for index, message in enumerate(messages)
    ]


def _with_marks(
    message: Message, where: str, mark: Callable[[ImagePart], str], takes_images: bool
) -> Message:
    is_result, (content, thought) = message.get("role") == "tool", without_thinking(message.get("content"))
    parts: list[Any] = [*_ollama_images(message.get("images"), where), *_parts(content, where)]
    if not any(isinstance(part, ImagePart) for part in parts):
        return message

    def marked(part: ImagePart) -> object:
        if is_result and not takes_images:
            return placeholder("image")
        try:
            return _Mark(mark(part))
        except UnreadableImage as error:
            if not is_result:
                raise
            return placeholder("image", error.reason)

    # Adjacent texts are joined as in any message, and nothing comes between a text and an image.
    text, parts = "", [marked(part) if isinstance(part, ImagePart) else part for part in parts]
    for is_mark, group in groupby(parts, lambda part: isinstance(part, _Mark)):
        run = list(group)
        text += "".join(run) if is_mark else text_of(with_placeholders(run) if is_result else run, where)
    return {**({"thinking": thought} if thought else {}), **message, "content": text, "images": None}


def _ollama_images(images: object, where: str) -> list[ImagePart]:
    """Ollama's messages have their images beside the text, and the model is shown them before it."""
    if not isinstance(images, list | tuple | None):
        raise RequestError(f"{where}.images must be a list", "messages")
    return [ImagePart(image, f"{where}.images[{index}]") for index, image in enumerate(images or ())]


def _parts(content: object, where: str) -> list[Any]:
    if not isinstance(content, list):
        return [content] if content else []
    return [
        ImagePart.of(part, f"{where}.content[{index}]") if _is_image(part) else part
        for index, part in enumerate(content)
    ]


def _is_image(part: object) -> bool:
    if not isinstance(part, Mapping):
        return False
    return part["type"] in _TYPES if "type" in part else "image_url" in part or "image_pil" in part
