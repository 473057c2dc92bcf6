"""Whisper's real weights, on speech from espeak-ng."""

import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest
import soxr

from livepath import LLM
from livepath.errors import ModelError, RequestError
from tests.engine.audio.clips import GERMAN, SENTENCE, STORY, at_16_khz, encoded, recorded, spoken
from tests.engine.audio.transcripts import PROMPT, WHISPER, reference_transcripts
from tests.engine.probes import served_metric, serving


@pytest.fixture(scope="module")
def expected():
    return reference_transcripts()


@pytest.fixture(scope="module")
def url():
    with serving(
        "serve", WHISPER, "--threads", "1", "--max-audio-bytes", "2M", "--max-model-len", "448"
    ) as url:
        yield url


@pytest.fixture(scope="module")
def audio(url):
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{url}/v1", **options) as client:
        yield client.audio


@pytest.fixture(scope="module")
def in_float32():
    return LLM(WHISPER, dtype="float32", max_num_batched_tokens=751, async_scheduling=True)


def transcribe(audio, data, **fields):
    return audio.transcriptions.create(model=WHISPER, file=("speech.wav", data), **fields)


def test_speech_is_transcribed_as_transformers_does(audio, expected, url):
    answer = transcribe(audio, spoken(SENTENCE))
    assert answer.text == expected["sentence"] and "morning" in answer.text
    assert answer.usage.seconds == np.ceil(len(at_16_khz(spoken(SENTENCE))) / 16_000)
    assert served_metric(url, "livepath:graph_replays_total") > 5


@pytest.mark.parametrize("kind", ["webm", "m4a", "inverted", "overstated", "understated"])
def test_files_as_recorders_save_them(audio, expected, kind):
    samples = at_16_khz(spoken(SENTENCE))
    wav, fine = encoded(samples), soxr.resample(samples, 16_000, 48_000)
    data = {
        "webm": recorded(fine, "webm", "libopus", live=True),
        "m4a": recorded(fine, "ipod", "aac"),
        "inverted": encoded(np.stack([samples, -samples], 1)),
        "overstated": wav[:-44],
        "understated": wav[:40] + (4000).to_bytes(4, "little") + wav[44:],
    }[kind]
    text = transcribe(audio, data, language="en").text
    if kind in ("webm", "m4a"):  # a lossy codec changes the words that whisper-tiny is unsure of
        assert text.startswith("The train") and "the morning" in text
    else:
        assert text == expected["sentence"]


def test_a_clip_that_comes_again_is_not_encoded_again(audio, expected, url):
    text = transcribe(audio, spoken(SENTENCE), response_format="text", language="en-GB")
    hits = served_metric(url, "vllm:prefix_cache_hits_total")
    assert transcribe(audio, spoken(SENTENCE), prompt=PROMPT).text != text == expected["sentence"]
    # Once to detect the language, and once with the prompt.
    assert served_metric(url, "vllm:prefix_cache_hits_total") - hits == 2 * 1504


def test_a_language_is_detected_or_given(audio):
    fields = {"response_format": "verbose_json", "extra_body": {"max_completion_tokens": 4}}
    assert transcribe(audio, spoken(GERMAN, "de"), **fields).language == "de"
    assert transcribe(audio, spoken(GERMAN, "de"), **fields, language="nl").language == "nl"
    assert audio.translations.create(model=WHISPER, file=spoken(GERMAN, "de"), **fields).task == "translate"


def test_opening_silence_does_not_decide_the_language(audio):
    clip = encoded(np.concatenate([np.zeros(60 * 16_000), at_16_khz(spoken(GERMAN, "de"))]), format="FLAC")
    answer = transcribe(audio, clip, response_format="verbose_json", extra_body={"max_completion_tokens": 4})
    assert (answer.language, answer.segments[0].start) == ("de", 60)


def test_float32_is_exact_where_whisper_is_unsure(in_float32, expected, tmp_path):
    """Rounding to bfloat16 may tip a near tie, and these have some."""
    (tmp_path / "speech.wav").write_bytes(spoken(SENTENCE))
    assert in_float32.transcribe(tmp_path / "speech.wav", prompt=PROMPT).text == expected["prompted"]
    assert in_float32.transcribe(spoken(GERMAN, "de")).text == expected["german"]
    assert in_float32.transcribe(spoken(GERMAN, "de"), translate=True).text == expected["translated"]
    with pytest.raises(RequestError, match="No such file"):
        in_float32.transcribe(tmp_path / "absent.wav")


def test_long_audio_has_the_segments_of_transformers(in_float32, expected):
    story = in_float32.transcribe(spoken(STORY))
    assert story.duration > 31 and len({segment.seek for segment in story.segments}) == 2
    assert story.text == expected["story"] == "".join(segment.text for segment in story.segments).strip()
    assert np.allclose([[segment.start, segment.end] for segment in story.segments], expected["times"])


@pytest.mark.parametrize(
    ("text", "ending"), [(SENTENCE, "morning."), (STORY, "spoke of it.")], ids=["short", "long"]
)
def test_a_stream_adds_up_to_the_same_text(audio, text, ending):
    *deltas, done = transcribe(audio, spoken(text), stream=True)
    assert len(deltas) > 3 and {delta.type for delta in deltas} == {"transcript.text.delta"}
    assert "".join(delta.delta for delta in deltas) == done.text == transcribe(audio, spoken(text)).text
    assert "".join(delta.choices[0]["delta"]["content"] for delta in deltas) == done.text
    assert done.text.endswith(ending)


def test_subtitles(audio):
    (segment,) = transcribe(audio, spoken(SENTENCE), response_format="verbose_json").segments
    cue = f"00:00:00.000 --> 00:00:{segment.end:06.3f}\n"
    srt, vtt = (transcribe(audio, spoken(SENTENCE), response_format=format) for format in ("srt", "vtt"))
    assert srt == f"1\n{cue.replace('.', ',')}{segment.text.strip()}\n\n"
    assert vtt == f"WEBVTT\n\n{cue}{segment.text.strip()}\n\n"


def test_silence_and_noise_say_nothing(audio):
    clips = [encoded(np.zeros(5)), encoded(np.random.default_rng(0).normal(0, 0.05, 80_000))]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda clip: transcribe(audio, clip).text, clips)) == ["", ""]


@pytest.mark.parametrize(
    ("data", "fields", "param", "cause"),
    [
        (b"", {}, "file", "empty"),
        (encoded(np.zeros(9000))[:30], {}, "file", "truncated"),
        (b"<html></html>", {}, "file", "not audio"),
        (bytes(3 << 20), {}, "file", "--max-audio-bytes"),
        (None, {"language": "klingon"}, "language", "one of af, "),
        (None, {"response_format": "diarized_json"}, "response_format", "verbose_json"),
        (None, {"response_format": "srt", "stream": True}, "response_format", "stream"),
        (None, {"timestamp_granularities": ["word"]}, "timestamp_granularities", "not supported"),
        (None, {"temperature": float("nan")}, "temperature", "temperature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_gets_a_400_with_its_cause(audio, data, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as caught:
        transcribe(audio, spoken(SENTENCE) if data is None else data, **fields)
    assert caught.value.param == param


def test_other_bodies_and_routes(url):
    path, form = "/v1/audio/transcriptions", {"content-type": "multipart/form-data; boundary=b"}
    with httpx.Client(base_url=url) as http:
        for cause, answer in {
            "multipart/form-data": http.post(path, json={"file": "a.wav"}),
            "uploaded audio file": http.post(path, files={"audio": b"RIFF"}),
            "not a valid multipart": http.post(path, content=b"junk", headers=form),
            "more than 100 parts": http.post(path, files=[("file", b"")] * 101),
            "only transcribes": http.post("/v1/chat/completions", json={"messages": [{"role": "user"}]}),
            "Whisper only": http.post("/v1/completions", json={"prompt": "Hello"}),
        }.items():
            assert answer.status_code == 400 and cause in answer.json()["error"]["message"]
        assert (
            "multipart/form-data"
            in http.get("/openapi.json").json()["paths"][path]["post"]["requestBody"]["content"]
        )


def test_a_missing_library_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ModelError, match=r"av.*pip install 'livepath\[audio\]'"):
        LLM(WHISPER, threads=1)


def test_a_text_model_says_that_it_does_not_hear(llm):
    with pytest.raises(RequestError, match="does not take audio"):
        llm.transcribe(spoken(SENTENCE))
