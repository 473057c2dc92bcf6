"""Turns a prompt's images into views for the tower, and their markers into placeholder tokens.

A prompt has one marker token for each image, which the chat template or the caller wrote. The marker is
replaced while the prompt is still text, because the newlines of some families merge with those beside them.
"""

import math
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from livepath.config import EngineSettings
from livepath.errors import ContextLengthError, RequestError
from livepath.inputs.images.files import HeldImage, decoded, held, open_image
from livepath.inputs.images.parts import ImagePart, UnreadableImage
from livepath.inputs.images.views import ViewMaker
from livepath.inputs.request import Prompt
from livepath.multimodal import PLACEHOLDER, Features, MultimodalItem
from livepath.text import Tokenizer
from livepath.vision import LazyTower, Size, Vision, VisionConfig
from livepath.vision.base import MOST_TOKENS_BY_DEFAULT
from livepath.vision.registry import first_problem

# A large image takes hundreds of megabytes while it is decoded, so requests take turns.
_DECODING_TURNS = threading.Semaphore(2)
_OPTIONS = "mm_processor_kwargs"


@dataclass(frozen=True)
class ImageProcessor:
    """What a model needs to take images. Any thread may use it."""

    vision: Vision
    tower: LazyTower
    view_maker: ViewMaker
    placeholder_id: int
    longest_whole_view: int  # the most tokens that a step must take together, or 0 if it can stop anywhere


class ImageMarks(NamedTuple):
    secret: str  # where a message has an image
    marker: str  # the token that a template must write for one
    framed: str  # what to write for one in a message that the template takes only as text


class PromptImages:
    """The images of one prompt. Give all of them to `check`, and then to `add` in the same order.

    `support` is the model's processor, or the reason that it has none. `context` is None for a prompt whose
    tokens are only counted, which needs no pixels.
    """

    def __init__(
        self,
        support: ImageProcessor | str,
        tokenizer: Tokenizer,
        settings: EngineSettings,
        options: Mapping[str, Any] | None,
        context: int | None,
        param: str,
    ) -> None:
        self._support, self._tokenizer, self._settings = support, tokenizer, settings
        self._options, self._context, self._param = options, context, param
        self.secret = str(secrets.randbits(96))  # digits, which no filter of a template changes
        self._opened: deque[HeldImage | str] = deque()  # each image that awaits `add`, or its fault
        self._count = self._pixels = self._tokens = 0  # of the images that were opened
        self._expansions: list[str] = []  # for each image, with the secret in place of each view
        self._items: list[MultimodalItem] = []  # for each view, as if it began the prompt

    def __bool__(self) -> bool:
        return bool(self._opened or self._items)

    @property
    def marks(self) -> ImageMarks:
        config, tokens = self._processor.vision.config, self._processor.vision.tokens
        return ImageMarks(self.secret, config.marker(tokens), config.framed_marker(tokens))

    def check(self, part: ImagePart) -> str:
        """Opens an image, and refuses the prompt if the headers so far show that it is past a limit."""
        if isinstance(self._support, str):
            raise RequestError(f"{part.name} is not supported. {self._support}", self._param)
        if self._count == (most := self._settings.max_images):
            raise RequestError(
                f"A prompt may have at most {most} image{'s' * (most > 1)} (--limit-mm-per-prompt).",
                self._param,
            )
        try:
            with self._reading(part):
                image = open_image(source := held(part.source), self._settings.max_image_pixels)
                self._check_room(Size(*image.size))
        except UnreadableImage as error:
            self._opened.append(error.reason)
            raise
        self._opened.append(source)
        self._count += 1
        return self.secret

    def add(self, part: ImagePart) -> str:
        """Decodes the next of the images that were checked. Returns the secret."""
        opened, config = self._opened.popleft(), self._config
        if isinstance(opened, str):
            raise UnreadableImage(part, opened, self._param)
        with _DECODING_TURNS, self._reading(part):
            size, views = self._size_and_views(opened)
        self._expansions.append(config.expansion(self._processor.vision.tokens, size, self.secret))
        for grid, view in zip(map(config.grid, config.view_sizes(size)), views, strict=True):
            item = MultimodalItem(
                0,
                math.prod(grid),
                view,
                patches=math.prod(grid) * config.merge_size**2,
                grid=grid if config.has_mrope else None,
                is_bidirectional=self._processor.longest_whole_view > 0,
            )
            self._items.append(item)
        return self.secret

    def tokenized(self, text: str, encode: Callable[[str], Iterator[list[int]]]) -> Iterator[list[int]]:
        """Tokenises a text that has a marker for each image. Each view is one PLACEHOLDER."""
        first, *rest = text.split(self.marks.marker)
        self._check_markers(len(rest))
        expanded = first + "".join(chain.from_iterable(zip(self._expansions, rest, strict=True)))
        return with_placeholders_at(expanded, self.secret, encode)

    def among_tokens(self, token_ids: list[int]) -> list[int]:
        """As `tokenized`, for token ids. They may already have all the placeholders, from transformers."""
        placeholder = self._processor.placeholder_id
        runs = [(token, len(list(run))) for token, run in groupby(token_ids)]
        if [length for token, length in runs if token == placeholder] == [each.end for each in self._items]:
            return [
                each
                for token, length in runs
                for each in ([PLACEHOLDER] if token == placeholder else [token] * length)
            ]
        marker, expansions = self._tokenizer.added_id(self.marks.marker), iter(self._expansions)
        self._check_markers(sum(token == marker for token in token_ids))

        def expanded(token: int) -> Iterator[list[int]]:
            if token != marker:
                return iter([[token]])
            return with_placeholders_at(
                next(expansions), self.secret, lambda text: self._tokenizer.encode_lazily(text, False)
            )

        return [each for token in token_ids for part in expanded(token) for each in part]

    def filled(self, prompt: Prompt) -> Prompt:
        """Gives each PLACEHOLDER its view's number of tokens, and the prompt its items."""
        token_ids: list[int] = []
        media, remaining = [], iter(self._items)
        for token in prompt.token_ids:
            if token == PLACEHOLDER:
                item = next(remaining)
                media.append(replace(item, start=len(token_ids), end=len(token_ids) + item.end))
                token_ids += [self._processor.placeholder_id] * item.end
            else:
                token_ids.append(token)
        return replace(prompt, token_ids=token_ids, media=tuple(media))

    @property
    def _processor(self) -> ImageProcessor:
        assert isinstance(self._support, ImageProcessor)
        return self._support

    def _size_and_views(self, source: HeldImage) -> tuple[Size, list[Features]]:
        if self._context is not None:
            return self._processor.view_maker.views(source, self._config)
        size = Size(*decoded(open_image(source, self._settings.max_image_pixels)).size)
        return size, [np.empty(0) for _ in self._config.view_sizes(size)]

    @contextmanager
    def _reading(self, part: ImagePart) -> Iterator[None]:
        try:
            yield
        except RequestError:
            raise
        except ValueError as error:
            raise UnreadableImage(part, str(error), self._param) from error

    @cached_property
    def _config(self) -> VisionConfig:
        if not isinstance(self._options, Mapping | None):
            raise RequestError(f"{_OPTIONS} must be an object.", _OPTIONS)
        try:
            return self._processor.vision.config.with_options(self._options or {})
        except ValidationError as error:
            raise RequestError(f"Cannot use {_OPTIONS}: {first_problem(error)}.", _OPTIONS) from error

    def _check_room(self, size: Size) -> None:
        """EXIF may yet turn the image, which leaves its number of tokens as it is."""
        tokens, usual = (
            sum(math.prod(each.grid(view)) for view in each.view_sizes(size))
            for each in (self._config, self._processor.vision.config)
        )
        if tokens > (most := max(usual, MOST_TOKENS_BY_DEFAULT)):
            raise RequestError(
                f"{_OPTIONS} gives an image {tokens} tokens. For more than {most}, start the server with "
                "--mm-processor-kwargs.",
                _OPTIONS,
            )
        self._tokens, self._pixels = self._tokens + tokens, self._pixels + math.prod(size)
        if self._context is not None and (total := self._tokens) > self._context:
            raise ContextLengthError(total, self._context, self._param, f"{total} tokens of images")
        if self._pixels > (most := self._settings.max_prompt_pixels):
            raise RequestError(
                f"A prompt's images may have at most {most} pixels in all (--max-prompt-pixels).", self._param
            )

    def _check_markers(self, count: int) -> None:
        if count == len(self._expansions):
            return
        if self._param == "messages":
            raise RequestError("The chat template leaves out or repeats an image.", self._param)
        raise RequestError(
            f"The prompt must have {self.marks.framed} once for each image. "
            f"It has {count} of those, for {len(self._expansions)}.",
            self._param,
        )


def with_placeholders_at(
    text: str, mark: str, encode: Callable[[str], Iterator[list[int]]]
) -> Iterator[list[int]]:
    for index, piece in enumerate(text.split(mark)):
        if index:
            yield [PLACEHOLDER]
        yield from encode(piece)
