"""Decodes an image into upright RGB, however it was given. A ValueError says what is wrong with it."""

import base64
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"RIFF", b"GIF8")
# JPEG's and GIF's own limit. Resizing takes memory in proportion to a side, however thin the image is.
_LONGEST_SIDE = 65_535
_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


HeldImage = bytes | Image.Image | NDArray[Any]


def held(source: object) -> HeldImage:
    """Reads a file's bytes, from base64 or a `Path`. Text is never a path, since a client may send it."""
    return source if isinstance(source, Image.Image | np.ndarray) else _file_bytes(source)


def open_image(source: HeldImage, most_pixels: int) -> Image.Image:
    """Checks an image without decoding it."""
    too_large = f"over the limit of {most_pixels} pixels (--max-image-pixels)"
    if isinstance(source, Image.Image):
        image = source
    elif isinstance(source, np.ndarray):
        image = _from_array(source)
    else:
        try:
            with _explaining_damage():
                image = _parse(source)
                if image.width * image.height <= most_pixels:
                    _parse(source).verify()  # it checks a PNG's checksums, and leaves its object unusable
        except Image.DecompressionBombError as error:
            raise ValueError(f"it is {too_large}") from error
    if image.width * image.height > most_pixels:
        raise ValueError(f"it is {image.width} by {image.height}, which is {too_large}")
    if max(image.size) > _LONGEST_SIDE:
        raise ValueError(f"it is {image.width} by {image.height}, and a side may be {_LONGEST_SIDE} at most")
    if 0 in image.size:
        raise ValueError("it has no pixels")
    return image


def decoded(image: Image.Image) -> Image.Image:
    """The first frame, turned as its EXIF says. What is transparent becomes white, as in transformers."""
    with _explaining_damage():
        image.load()
    orientation = None
    with suppress(Exception):  # damaged EXIF does not spoil the pixels, and viewers show them as they are
        orientation = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if image.mode.startswith("I;16"):
        image = _as_eight_bits(image)
    if image.has_transparency_data:
        image = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return image if orientation is None else image.transpose(orientation)


def _as_eight_bits(grey: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns nearly all of a 16-bit image white."""
    levels = np.asarray(grey)
    is_clear = levels == grey.info.get("transparency", -1)
    return Image.fromarray(np.where(is_clear, 255, levels >> 8).astype(np.uint8))


def _parse(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError as error:
        if data.startswith(_SIGNATURES):
            raise OSError("its header cannot be read") from error
        raise


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise ValueError("it is not a PNG, JPEG, WebP or GIF file") from error
    except (Image.DecompressionBombError, MemoryError):
        raise
    except Exception as error:  # Pillow's decoders raise many types, SyntaxError among them
        raise ValueError(f"the file is truncated or damaged ({str(error).rstrip('.'):.100})") from error


def _file_bytes(source: object) -> bytes:
    if isinstance(source, os.PathLike):
        path = Path(source)
        try:
            source = path.read_bytes()
        except OSError as error:
            raise ValueError(f"{path} cannot be opened: {error.strerror}") from error
    elif isinstance(source, str):
        source = _from_base64(source.strip())
    if not isinstance(source, bytes | bytearray | memoryview | None):
        raise ValueError(f"it must be a data: URL, not {type(source).__name__}")
    if not source:
        raise ValueError("it has no data")
    return bytes(source)


def _from_base64(text: str) -> bytes:
    """Base64 may be bare or in a data URL. The format is told from the bytes, whatever the URL says."""
    if header := re.match(r"(?i)data:[^,]{0,200};base64,", text):
        text = text[header.end() :]
    elif re.match(r"[A-Za-z][\w+.-]{0,20}:", text):
        raise ValueError("it must be a base64 data: URL. No URL is fetched")
    digits = unquote(text).translate(_URL_SAFE).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError as error:
        hint = "" if header else ". Text is never taken for a file's name; in Python, give a pathlib.Path"
        raise ValueError(f"it is not valid base64, or a data: URL that holds it{hint}") from error


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(
            f"an array must hold uint8 as [height, width, colour], not {array.dtype} as {list(array.shape)}"
        )
    return Image.fromarray(array)
