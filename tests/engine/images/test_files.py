"""Image files as people have them: each must reach the model as the picture that a viewer shows."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from livepath.errors import ContextLengthError, RequestError
from tests.engine.images.pictures import WIDE, data_url, encoded, picture, saved, user
from tests.engine.images.towers import tower_folder
from tests.engine.probes import every_logprob, logprobs, open_llm

PIXELS = np.asarray(WIDE)
GREY = WIDE.convert("L")
PALETTE = WIDE.quantize(16)
JPEG = saved(WIDE, "JPEG")


@pytest.fixture(scope="module")
def llm():
    return open_llm(tower_folder("smolvlm"), threads=1, limit_mm_per_prompt={"image": 40})


def seen(llm, image):
    source = image if isinstance(image, str) else data_url(image)
    return logprobs(
        llm.chat([user({"type": "image_url", "image_url": {"url": source}})], every_logprob(1))[0]
    )


def on_white(pixels, is_clear):
    return Image.fromarray(
        np.where(is_clear[..., None], 255, np.asarray(pixels.convert("RGB"))).astype(np.uint8)
    )


def reopened(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def with_hole(image, mode):
    image = image.convert(mode)
    image.putalpha(Image.fromarray(np.where(PIXELS[..., 0] > 120, 0, 255).astype(np.uint8)))
    return image


CMYK = saved(WIDE.convert("CMYK"), "JPEG")
FRAMES = {"save_all": True, "append_images": [picture(90, 50, seed=9)]}
SAME_PICTURES = {
    "webp": (saved(WIDE, "WEBP", lossless=True), WIDE),
    "jpeg": (JPEG, reopened(JPEG)),
    "cmyk": (CMYK, reopened(CMYK)),
    "several-picture jpeg": (saved(WIDE, "MPO", **FRAMES), reopened(JPEG)),
    "animated gif": (saved(PALETTE, "GIF", **FRAMES), PALETTE.convert("RGB")),
    "animated webp": (saved(WIDE, "WEBP", lossless=True, **FRAMES), WIDE),
    "grey": (saved(GREY), GREY.convert("RGB")),
    "16-bit grey": (saved(Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)), GREY.convert("RGB")),
    "one bit": (saved(GREY.convert("1")), GREY.convert("1").convert("RGB")),
    "alpha": (saved(with_hole(WIDE, "RGB")), on_white(WIDE, PIXELS[..., 0] > 120)),
    "grey alpha": (saved(with_hole(WIDE, "L")), on_white(GREY, PIXELS[..., 0] > 120)),
    "clear colour": (saved(PALETTE, "GIF", transparency=3), on_white(PALETTE, np.asarray(PALETTE) == 3)),
    "damaged exif": (saved(WIDE, exif=b"Exif\0\0II*\0\xff\xff\xff\xff"), WIDE),
    "no padding": ("DATA:image/jpeg;charset=utf-8;BASE64," + encoded(saved(WIDE) + b"a").rstrip("="), WIDE),
    "lines, url-safe": (encoded(WIDE).replace("/", "_").replace("+", "-").replace("A", "A\r\n"), WIDE),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", SAME_PICTURES)
def test_a_file_is_seen_as_its_plain_twin(llm, name):
    file, twin = SAME_PICTURES[name]
    assert np.array_equal(seen(llm, file), seen(llm, twin))
    assert not np.array_equal(seen(llm, file), seen(llm, ImageOps.mirror(twin)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_turns_it_upright(llm, kind):
    answers = set()
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        file = saved(WIDE, kind, exif=exif)
        upright = Image.fromarray(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file)))))
        actual = seen(llm, file)
        assert np.array_equal(actual, seen(llm, upright))
        answers.add(actual.tobytes())
    assert len(answers) == 8


def claiming(width, height):
    """A PNG whose header states that size."""
    file = saved(WIDE)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            claiming(9000, 9000),
            r"9000 by 9000, which is over the limit of 67108864 pixels \(--max-image-pixels",
        ),
        (claiming(60_000, 60_000), "over the limit of 67108864 pixels"),
        (claiming(60_000_000, 1), "60000000 by 1, and a side may be 65535 at most"),
        (saved(WIDE)[:-200], "truncated or damaged"),
        (saved(WIDE)[:500] + b"\0" * 4 + saved(WIDE)[504:], "truncated or damaged"),
        (JPEG[:30], "truncated or damaged"),
        (saved(WIDE, "WEBP")[:-100], "truncated or damaged"),
        (saved(WIDE, "BMP"), "not a PNG, JPEG, WebP or GIF"),
        (b"<svg/>", "not a PNG, JPEG, WebP or GIF"),
        (b"", "no data"),
        ("data:image/png;base64,a!b", "not valid base64"),
        ("https://example.invalid/a.png", "No URL is fetched"),
        ("file:///a.png", "No URL is fetched"),
        ("a.png", "not valid base64.*give a pathlib.Path"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:20],
)
def test_a_bad_file_is_refused_before_it_is_decoded(llm, monkeypatch, source, cause):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("It was decoded."))
    with pytest.raises(
        RequestError, match=rf"messages\[0\].content\[0\] \(image_url\) cannot be read: .*{cause}"
    ):
        seen(llm, source)


@pytest.mark.parametrize("file", [JPEG[:-400], saved(PALETTE, "GIF")[:-400]], ids=["jpeg", "gif"])
def test_a_format_without_checksums_is_refused_once_it_runs_out(llm, file):
    with pytest.raises(RequestError, match="truncated or damaged"):
        seen(llm, file)


def test_damage_anywhere_gives_an_answer_or_a_refusal(llm):
    random, refused = np.random.default_rng(0), 0
    for kind in ("PNG", "JPEG", "WEBP", "GIF"):
        for _ in range(12):
            file = bytearray(saved(picture(12, 9), kind))
            file[random.integers(min(len(file), 200))] = random.integers(256)
            try:
                seen(llm, bytes(file))
            except RequestError:
                refused += 1
    assert 12 <= refused < 48


def test_python_takes_a_path_bytes_or_an_image(llm, tmp_path):
    (tmp_path / "a.png").write_bytes(saved(WIDE))
    for part in (
        {"type": "image_pil", "image_pil": WIDE},
        {"type": "image", "image": tmp_path / "a.png"},
        {"type": "image", "image": saved(WIDE)},
    ):
        assert np.array_equal(logprobs(llm.chat([user(part)], every_logprob(1))[0]), seen(llm, WIDE))
    for source, cause in (
        (tmp_path / "b.png", "No such file"),
        (PIXELS / 255, "must hold uint8"),
        (5, "not int"),
    ):
        with pytest.raises(RequestError, match=cause):
            llm.chat([user({"type": "image", "image": source})])


def test_a_prompt_past_a_limit_is_refused_before_any_image_is_decoded(llm, monkeypatch):
    monkeypatch.setattr(Image.Image, "resize", lambda *_: pytest.fail("It was decoded."))
    thin, small = (saved(Image.new("L", size)) for size in ((200, 2), (2, 2)))
    with pytest.raises(RequestError, match=r"at most 1073741824 pixels in all \(--max-prompt-pixels"):
        llm.chat([user(*[claiming(8192, 8192)] * 17)])
    with pytest.raises(RequestError, match=r"at most 40 images \(--limit-mm-per-prompt"):
        llm.chat([user(*[thin] * 41)])
    with pytest.raises(ContextLengthError, match="2070 tokens of images"):
        llm.chat([user(*[small] * 30)])


def test_bad_options_and_shapes_are_refused(llm):
    with pytest.raises(RequestError, match="start the server with --mm-processor-kwargs"):
        llm.chat([user(WIDE)], mm_processor_kwargs={"size": {"longest_edge": 4000}})
    with pytest.raises(RequestError, match="mm_processor_kwargs: do_image_splitting"):
        llm.chat([user(WIDE)], mm_processor_kwargs={"do_image_splitting": "some"})
    with pytest.raises(RequestError, match="over 200 times as long"):
        open_llm(tower_folder("qwen3-vl"), threads=1).chat([user(picture(402, 2))])
