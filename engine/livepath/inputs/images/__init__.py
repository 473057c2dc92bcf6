"""Builds prompts from images: finds them in a conversation, decodes them, and places their tokens."""

from livepath.inputs.images.files import open_image
from livepath.inputs.images.parts import ImagePart, with_images_replaced
from livepath.inputs.images.processor import ImageMarks, ImageProcessor, PromptImages, with_placeholders_at
from livepath.inputs.images.views import ViewMaker

__all__ = [
    "ImageMarks",
    "ImagePart",
    "ImageProcessor",
    "PromptImages",
    "ViewMaker",
    "open_image",
    "with_images_replaced",
    "with_placeholders_at",
]
