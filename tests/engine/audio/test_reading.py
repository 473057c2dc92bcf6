import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperFeatureExtractor

from livepath.audio import Spectrogram
from livepath.audio.decoding import AudioFile
from livepath.errors import RequestError
from tests.engine.audio.clips import encoded, recorded, sweep

CODECS = [("WAV", "PCM_24"), ("FLAC", None), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS")]
FILES = {f"{format} {codec}": encoded(sweep(3), 16_000, format, codec) for format, codec in CODECS}


def read(data, most_seconds=3600):
    return np.concatenate([np.zeros(0), *AudioFile(data, most_seconds, 0, "file")])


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
    with pytest.raises(RequestError, match="over the limit of 2 seconds"):
        read(bytes(flac), most_seconds=2)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22_050, 2), (44_100, 1), (48_000, 2)])
@pytest.mark.parametrize("tag", [b"", b"ID3\4\0\0\0\0\1\2" + bytes(130)], ids=["bare", "tagged"])
def test_an_mp3_of_varying_bit_rate_with_no_count_is_read_to_its_end(rate, channels, tag):
    mp3 = encoded(np.tile(sweep(3, rate)[:, None], channels), rate, "MP3")
    assert 48_000 <= len(read(tag + mp3[mp3.index(mp3[:2], 4) :], most_seconds=4)) < 52_000


@pytest.mark.parametrize("stated", [0, 1000, 95_900, 96_044, 2**31, 2**32 - 1])
def test_a_wav_header_with_the_wrong_length(stated):
    wav = bytearray(encoded(sweep(3)))
    wav[4:8], wav[40:44] = (each.to_bytes(4, "little") for each in (min(stated + 36, 2**32 - 1), stated))
    assert np.array_equal(read(bytes(wav), most_seconds=4), read(encoded(sweep(3))))


@pytest.mark.parametrize("stated", [100, 2**31])
def test_a_flac_header_with_the_wrong_length(stated):
    flac = FILES["FLAC None"]
    assert np.array_equal(read(flac[:22] + stated.to_bytes(4) + flac[26:], most_seconds=4), read(flac))


def test_a_title_that_is_not_utf_8():
    wav = encoded(sweep(1))
    assert np.array_equal(read(wav + b"LIST\x12\0\0\0INFOINAM\6\0\0\0caf\xe9!\0"), read(wav))


def test_metadata_after_a_wav_is_not_sound():
    wav = encoded(sweep(3), subtype="FLOAT")
    assert np.array_equal(read(wav + b"id3 " + (5000).to_bytes(4, "little") + b"\xff" * 5000), read(wav))


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("webm", "libopus", {"live": True}),
        ("ipod", "aac", {}),
        ("mp4", "aac", {"live": True, "movflags": "frag_keyframe+empty_moov"}),
        ("caf", "pcm_s16le", {}),
    ],
    ids=["Chrome", "Voice Memos", "Safari", "CAF"],
)
def test_recordings_from_browsers_and_phones(container, codec, options):
    samples, expected = read(recorded(sweep(3, 48_000), container, codec, **options)), sweep(3)[1600:-1600]
    # An encoder may put a little silence first.
    errors = [np.abs(samples[start : start + len(expected)] - expected).mean() for start in range(1600, 2000)]
    assert min(errors) < 0.02


@pytest.mark.parametrize("gains", [(1, -1), (-0.8, 1.2), (1, 1, -1)])
def test_an_inverted_channel_does_not_cancel_the_others(gains):
    samples = read(encoded(sweep(12)[:, None] * gains, subtype="FLOAT"))
    assert np.allclose(samples, np.sign(gains[0]) * sweep(12), atol=1e-6)


def test_a_speaker_on_each_channel_is_averaged():
    stereo = np.stack([sweep(12), sweep(12, pitch=900)], 1)
    assert np.allclose(read(encoded(stereo, subtype="FLOAT")), stereo.mean(1), atol=1e-6)


@pytest.mark.parametrize("name", FILES)
def test_tags_around_a_file_change_nothing(name):
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128 + 50) + FILES[name] + b"TAG" + bytes(125)
    assert np.array_equal(read(tagged), read(FILES[name]))


@pytest.mark.parametrize(
    ("format", "between"), [("WAV", b""), ("OGG", b""), ("MP3", b""), ("MP3", b"APETAGEX" * 400)], ids=len
)
def test_files_that_were_joined_are_all_heard(format, between):
    qualities = [{}, {} if format == "WAV" else {"compression_level": 0.1}, {}]
    rates = zip((16_000, 16_000, 44_100), qualities, strict=True)
    files = [encoded(sweep(1, rate), rate, format, **quality) for rate, quality in rates]
    joined = b"".join(file + between for file in files)
    samples = read(joined)
    for file in files:  # an MP3 after the first keeps the silence that its encoder added
        middle = read(file)[2000:14_000]
        start = np.correlate(samples[:22_000], middle).argmax()
        assert np.abs(samples[start : start + len(middle)] - middle).max() < 0.05
        samples = samples[start + len(middle) :]
    with pytest.raises(RequestError, match="--max-audio-seconds"):
        read(joined, most_seconds=2.5)


@pytest.mark.parametrize("name", [name for name in FILES if name != "OGG VORBIS"])
def test_a_recording_that_was_cut_off_is_read_as_far_as_it_goes(name):
    samples = read(FILES[name][: len(FILES[name]) * 9 // 10])
    assert 30_000 < len(samples) < 48_000
    assert np.allclose(samples[:30_000], read(FILES[name])[:30_000], atol=1e-6)


def test_a_playlist_cannot_name_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.wav").write_bytes(encoded(sweep(1)))
    with pytest.raises(RequestError, match="not audio"):
        read(b"ffconcat version 1.0\nfile private.wav\n")


def with_a_hole(data):
    return data[: len(data) // 4] + b"\xff" * (len(data) // 2) + data[len(data) // 4 + len(data) // 2 :]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (encoded(np.zeros(0)), "empty"),
        (b"Dear reader,\n" * 50, "not audio"),
        (FILES["FLAC None"][:30], "truncated"),
        (recorded(sweep(1, 48_000), "ipod", "aac")[:3000], "truncated"),
        (with_a_hole(recorded(sweep(4, 48_000), "ipod", "aac")), "damaged"),
        (encoded(np.zeros(100), 1), "sample rate of 1 Hz"),
        (encoded(np.zeros(5)) * 1001, "more than 1000 recordings"),
        (encoded(np.array([0.1, np.nan] * 50), subtype="FLOAT"), "not finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(RequestError, match=cause) as caught:
        read(data)
    assert caught.value.param == "file"


@pytest.mark.parametrize("name", FILES)
def test_a_file_over_the_limit_is_refused(name):
    with pytest.raises(RequestError, match=r"over the limit of 2\.5 seconds \(--max-audio-seconds"):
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
        assert len(samples) <= 160_000 and np.isfinite(samples).all()


@pytest.mark.parametrize("length", [30 * 16_000, 71 * 16_000 + 123])
def test_windows_equal_those_of_the_whole_spectrogram_from_transformers(length):
    samples = (sweep(72)[:length] * np.linspace(0.01, 1, length)).astype(np.float32)
    whole = WhisperFeatureExtractor()(samples, sampling_rate=16_000, truncation=False, padding="longest")
    expected = whole.input_features[0].T
    spectrogram = Spectrogram(np.array_split(samples, 37), 80, 3000, whole_windows=False)
    assert (spectrogram.frames, spectrogram.seconds) == (len(expected), length / 16_000)
    for start in (start for start in (0, 0, 1700, 5000, 7000) if start < len(expected)):
        window, there = spectrogram.window(start), expected[start : start + 3000]
        assert np.abs(window[: len(there)] - there).max() < 1e-3 and not window[len(there) :].any()


def test_memory_does_not_grow_with_the_length():
    def peak_bytes(minutes):
        flac = encoded(np.zeros(minutes * 60 * 16_000, np.int16), format="FLAC")
        tracemalloc.start()
        try:
            spectrogram = Spectrogram(AudioFile(flac, 3600, 0, "file"), 80, 3000, whole_windows=False)
            spectrogram.window(spectrogram.frames - 3000)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(20) < peak_bytes(2) + 1_000_000
