"""The settings of models that take images."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livepath.config.fields import Settings, setting, spellings
from livepath.errors import SettingsError

_DEFAULT_IMAGES = 100
_MOST_THAT_PILLOW_OPENS = 178_956_970


@dataclass(frozen=True, kw_only=True)
class ImageSettings(Settings):
    heading = "Images"

    mmproj: str | Path | None = setting(
        None, "GGUF file that holds the model's vision tower.", shown_default="one beside it", metavar="FILE"
    )
    language_model_only: bool = setting(False, "Refuse images, and never open the vision tower.")
    mm_processor_kwargs: Mapping[str, Any] | None = setting(
        None, "Options that set how finely images are read, such as max_pixels or do_image_splitting."
    )
    limit_mm_per_prompt: Mapping[str, Any] | None = setting(
        None, "Most images in one prompt.", shown_default=f'{{"image": {_DEFAULT_IMAGES}}}'
    )
    max_image_pixels: int = setting(
        8192 * 8192, "Most pixels in one image file.", bounds=(1, _MOST_THAT_PILLOW_OPENS), size=True
    )
    max_prompt_pixels: int = setting(
        1 << 30, "Most pixels in all the image files of one prompt.", bounds=(1, 1 << 46), size=True
    )
    encoder_cache_bytes: int = setting(
        256 << 20,
        "Memory for images that have been encoded, in bytes.",
        bounds=(0, 1 << 46),
        shown_default="256MiB",
        size=True,
        changes_answers=False,
    )

    def __post_init__(self) -> None:
        limits: object = self.limit_mm_per_prompt
        if isinstance(limits, str) and re.fullmatch(r"(\w+=\d{1,9},?)+", limits):  # vLLM's older spelling
            pairs = re.findall(r"(\w+)=(\d+)", limits)
            self._replace("limit_mm_per_prompt", {kind: int(count) for kind, count in pairs})
        super().__post_init__()
        if type(self._stated_limit) is not int or self._stated_limit < 0:
            raise SettingsError(
                f"{spellings('limit_mm_per_prompt')} must give a whole number of images; "
                f"got {self._stated_limit!r:.80}"
            )

    @property
    def max_images(self) -> int:
        return 0 if self.language_model_only else int(self._stated_limit)

    @property
    def _stated_limit(self) -> Any:
        limit = (self.limit_mm_per_prompt or {}).get("image", _DEFAULT_IMAGES)
        return limit.get("count", _DEFAULT_IMAGES) if isinstance(limit, Mapping) else limit
