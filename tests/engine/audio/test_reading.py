import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livepath.audio import reading
from livepath.audio.reading import read_audio
from livepath.errors import RequestError
from tests.engine.audio.clips import encoded, sweep

CODECS = [("WAV", "PCM_24"), ("FLAC", None), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")]
FILES = {f"{format} {codec}": encoded(sweep(3), 16_000, format, codec) for format, codec in CODECS}


def read(data, most_seconds=3600):
    return read_audio(data, most_seconds, 0, "file")


@pytest.mark.parametrize(
    ("format", "codec", "rate", "channels"),
    [
        ("WAV", "ULAW", 8000, 1),
        ("WAV", "FLOAT", 96_000, 6),
        ("FLAC", None, 11_025, 3),
        ("MP3", None, 44_100, 2),
        ("OGG", "VORBIS", 22_050, 2),
        ("OGG", "OPUS", 48_000, 1),
    ],
)
def test_every_format_rate_and_channel_count_gives_the_same_sound(format, codec, rate, channels):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else 1
    samples = read(encoded(sweep(9, rate)[:, None] * gains, rate, format, codec))
    assert len(samples) == 9 * 16_000
    assert np.abs(samples - sweep(9))[1600:-1600].max() < 0.06


def test_streams_that_do_not_know_their_length():
    flac, wav = bytearray(FILES["FLAC None"]), bytearray(encoded(sweep(3)))
    flac[22:26] = bytes(4)
    wav[4:8] = wav[40:44] = b"\xff" * 4
    assert len(read(bytes(flac))) == len(read(bytes(wav))) == 48_000
    with pytest.raises(RequestError, match=r"at least 3\.0 seconds"):
        read(bytes(flac), most_seconds=2)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22_050, 2), (44_100, 1), (48_000, 2)])
@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\1\2" + bytes(130)], ids=["bare", "tagged"])
def test_an_mp3_of_varying_bit_rate_with_no_count_is_read_to_its_end(rate, channels, tag):
    mp3 = encoded(np.tile(sweep(3, rate)[:, None], channels), rate, "MP3")
    assert 48_000 <= len(read(tag + mp3[mp3.index(mp3[:2], 4) :], most_seconds=4)) < 52_000


@pytest.mark.parametrize("lengths", [(0, 0), (36, 0)])
def test_a_wav_whose_length_was_left_at_zero(lengths):
    wav = bytearray(encoded(sweep(3)))
    wav[4:8], wav[40:44] = (each.to_bytes(4, "little") for each in lengths)
    assert np.array_equal(read(bytes(wav)), read(encoded(sweep(3))))


@pytest.mark.parametrize("name", FILES)
def test_tags_around_a_file_change_nothing(name):
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128 + 50) + FILES[name] + b"TAG" + bytes(125)
    assert np.array_equal(read(tagged), read(FILES[name]))


@pytest.mark.parametrize(
    ("format", "between"), [("OGG", b""), ("MP3", b""), ("MP3", b"APETAGEX" * 400)], ids=len
)
def test_files_that_were_joined_are_all_heard(format, between):
    files = [encoded(sweep(1, rate), rate, format) for rate in (16_000, 16_000, 44_100)]
    joined = b"".join(file + between for file in files)
    assert np.array_equal(read(joined), np.concatenate([read(file) for file in files]))
    with pytest.raises(RequestError, match="--max-audio-seconds"):
        read(joined, most_seconds=2.5)


def test_an_mp3_with_no_count_that_ends_inside_a_frame():
    mp3 = FILES["MP3 None"]
    with pytest.raises(RequestError, match="truncated"):
        read(mp3[mp3.index(mp3[:2], 4) : -10])


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("share", [0.003, 0.6, 0.99])
def test_a_truncated_file_is_refused(name, share):
    with pytest.raises(RequestError, match="truncated"):
        read(FILES[name][: int(share * len(FILES[name]))])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (encoded(np.zeros(0)), "empty"),
        (b"Dear reader,\n" * 50, "not audio"),
        (b"\0\0\0\x20ftypM4A " + bytes(100), "M4A is not supported"),
        (encoded(np.array([0.1, np.nan] * 50), subtype="FLOAT"), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(RequestError, match=cause) as caught:
        read(data)
    assert caught.value.param == "file"


@pytest.mark.parametrize("name", FILES)
def test_a_long_file_is_refused_from_its_header(name, monkeypatch):
    monkeypatch.setattr(reading._Stream, "read", lambda *_, **__: pytest.fail("it was decoded"))
    with pytest.raises(
        RequestError, match=r"is 3\.0 seconds long, and the limit is 2\.5 \(--max-audio-seconds"
    ):
        read(FILES[name], most_seconds=2.5)


def test_a_short_file_with_too_many_samples():
    with pytest.raises(RequestError, match="8 channels at 96000 Hz"):
        read(encoded(np.zeros((96_000, 8)), 96_000, "FLAC"), most_seconds=1.5)


@given(name=st.sampled_from(list(FILES)), changes=st.dictionaries(st.integers(0, 120), st.integers(0, 255)))
def test_a_damaged_header_gives_samples_or_a_refusal(name, changes):
    data = bytes(changes.get(place, byte) for place, byte in enumerate(FILES[name][:121])) + FILES[name][121:]
    try:
        samples = read(data, most_seconds=10)
    except RequestError as error:
        assert re.search("truncated|damaged|not audio|empty|limit|too many|not supported", str(error))
    else:
        assert 0 < len(samples) <= 160_000 and np.isfinite(samples).all()
