"""The Python API, the command and the route."""

import io
import json
import shutil
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import numpy as np
import openai
import pytest
import soundfile
import torch
from click.testing import CliRunner
from safetensors.torch import load_file, save_file

from livepath import Synthesizer
from livepath.cli.main import main
from livepath.errors import Cancelled, GenerationError, ModelError, RequestError
from tests.engine.checkpoints import edited_copy
from tests.engine.music.pipelines import DESCRIPTION, LYRICS, SHORT, music_folder, reference
from tests.engine.probes import eventually, served_metric, serving

REQUEST = {"lyrics": LYRICS, "description": DESCRIPTION} | SHORT


@pytest.fixture(scope="module")
def synthesizer():
    return Synthesizer(music_folder(), threads=1)


@pytest.fixture(scope="module")
def url():
    flags = "--served-model-name music --speech-device torch-cpu --dtype float32 --threads 1"
    with serving("serve", "--speech-model", music_folder(), *flags.split()) as url:
        yield url


def assert_is_song(wav, name="short"):
    samples, rate = soundfile.read(io.BytesIO(wav))
    expected = reference(name)["samples"].numpy()
    assert rate == 44_100 and samples.T.shape == expected.shape
    assert np.abs(samples.T - expected).max() < 2e-4


def test_a_seed_repeats_and_progress_reaches_each_total(synthesizer, tmp_path):
    steps = []
    song = synthesizer.synthesize(**REQUEST | {"seed": None}, on_progress=steps.append)
    assert steps[1:] == [("composing", n, 5) for n in range(1, 6)] + [
        ("rendering", n, 6) for n in range(1, 7)
    ]
    song.save(tmp_path / "song.wav")
    assert (
        synthesizer.synthesize(**REQUEST | {"seed": song.seed}).wav() == (tmp_path / "song.wav").read_bytes()
    )
    assert synthesizer.synthesize(**REQUEST | {"seed": song.seed + 1}).wav() != song.wav()


@pytest.mark.parametrize("stage", ["composing", "rendering"])
def test_cancelling_stops_at_the_next_step(synthesizer, stage):
    cancel, steps = threading.Event(), []

    def watch(progress):
        steps.append(progress)
        if progress[:2] == (stage, 2):
            cancel.set()

    with pytest.raises(Cancelled):
        synthesizer.synthesize(**REQUEST, on_progress=watch, cancel=cancel)
    assert steps[-1][:2] == (stage, 2)


def with_weights(folder, part, file, edit):
    shutil.copytree(music_folder(), folder, dirs_exist_ok=True)
    weights = load_file(folder / part / file)
    edit(weights)
    save_file(weights, folder / part / file)
    return folder


def test_the_model_may_end_the_song(tmp_path):
    def favour_the_end(weights):
        weights["lm_head.weight"][151670] = reference("short")["frames"][2, :16] * 0.3

    folder = with_weights(tmp_path, "language_model", "model.safetensors", favour_the_end)
    synthesizer, lengths = Synthesizer(folder, threads=1), []
    for seed in range(6):
        with suppress(RequestError):  # it ended at once
            lengths.append(synthesizer.synthesize(**REQUEST | {"seed": seed, "audio_duration": 2}).seconds)
    assert 0 < min(lengths) < 1


@pytest.mark.parametrize(
    ("part", "tensor"), [("rvq_depth_decoder", "norm.weight"), ("transformer", "proj_out.weight")]
)
def test_nan_is_an_error_and_not_silence(tmp_path, part, tensor):
    file = "diffusion_pytorch_model.safetensors"
    folder = with_weights(tmp_path, part, file, lambda weights: weights[tensor].fill_(torch.nan))
    with pytest.raises(GenerationError, match="not finite"):
        Synthesizer(folder, threads=1).synthesize(**REQUEST)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("language_model/config.json", {"vocab_size": 1000}, "at least 168059 tokens"),
        ("condition_encoder/config.json", {"out_dim": 5}, "condition_dim"),
        ("scheduler/scheduler_config.json", {"shift": 3.0}, "scheduler"),
        ("transformer/config.json", {"num_layers": 1}, "transformer: .*transformer_blocks.1"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tmp_path, file, change, message):
    with pytest.raises(ModelError, match=message):
        Synthesizer(edited_copy(music_folder(), tmp_path, file, **change), threads=1)


def test_other_layouts_are_refused(tmp_path):
    with pytest.raises(ModelError, match="not a MiniMax-Music3 checkpoint"):
        Synthesizer(tmp_path)
    (tmp_path / "qwen_7B").mkdir()
    with pytest.raises(ModelError, match=r"qwen_7B/ and \.pth"):
        Synthesizer(tmp_path)


def test_a_prompt_has_a_limit(synthesizer):
    with pytest.raises(RequestError, match="the most is 5000"):
        synthesizer.synthesize("la " * 2000, DESCRIPTION)


def test_the_command_reads_lyrics_as_windows_saves_them(tmp_path):
    (tmp_path / "lyrics.txt").write_bytes(LYRICS.replace("\n", "\r\n").encode("utf-16"))
    files = [music_folder(), "--lyrics-file", tmp_path / "lyrics.txt", "-o", tmp_path / "song.wav"]
    flags = "--duration 0.2 --steps 3 --seed 7 --dtype float32 --speech-device torch-cpu --profile"
    result = CliRunner().invoke(
        main, ["synthesize", *map(str, files), "--prompt", DESCRIPTION, *flags.split()]
    )
    assert result.exit_code == 0, result.output
    assert_is_song((tmp_path / "song.wav").read_bytes())
    assert "5/5" in result.stderr and "6/6" in result.stderr
    assert ["ar.depth_staging", "1"] in [line.split()[:2] for line in result.stdout.splitlines()]


def test_the_sdk_gets_a_song_and_the_metrics_show_its_arms(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        assert [model.id for model in client.models.list()] == ["music"]
        answer = client.audio.speech.create(
            model="music", input=LYRICS, instructions=DESCRIPTION, voice="", extra_body=SHORT
        )
    assert answer.response.headers["content-type"] == "audio/wav"
    assert_is_song(answer.content)
    assert served_metric(url, "livepath:speech_calls_total", bucket="ar.depth_staging") == 1
    assert served_metric(url, "livepath:speech_seconds_total", bucket="denoise.dit_device") > 0
    assert "_host" not in httpx.get(f"{url}/metrics").text


def test_extra_params_win(url):
    body = REQUEST | {"audio_duration": 9, "extra_params": {"duration": 0.2, "guidance_scale": 0}}
    assert_is_song(httpx.post(f"{url}/v1/audio/speech", json=body, timeout=60).content, "unguided")


def test_what_cannot_be_honoured_is_refused_by_name(url):
    bad = {"lyrics": " ", "description": "", "voice": "alloy", "speed": 2, "stream": True, "temperature": 0.5}
    bad |= {"top_k": 5, "response_format": "mp3", "audio_duration": 0.01, "num_inference_steps": 0}
    bad |= {"guidance_scale": -1, "seed": 2**64}
    with httpx.Client(base_url=url) as http:
        for name, value in bad.items():
            for change in ({name: value}, {"extra_params": {name: value}}):
                answer = http.post("/v1/audio/speech", json=REQUEST | change)
                assert (answer.status_code, answer.json()["error"]["param"]) == (400, name)
        assert "--speech-model" in http.post("/v1/chat/completions", json={}).text


def test_a_long_song_leaves_health_alone_and_ends_with_its_connection(url):
    def frames():
        return served_metric(url, "livepath:speech_calls_total", bucket="ar.depth_device")

    httpx.post(f"{url}/v1/audio/speech", json=REQUEST, timeout=60)
    before, body = frames(), json.dumps(REQUEST | {"audio_duration": 360})
    with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
        head = f"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        eventually(lambda: frames() > before)
        assert httpx.get(f"{url}/health").status_code == 200
        assert served_metric(url, "livepath:speech_requests") == 1
    # Songs take turns, so this one would wait for all 9,000 frames of the other.
    assert_is_song(httpx.post(f"{url}/v1/audio/speech", json=REQUEST, timeout=60).content)
    assert frames() < before + 1000
    assert served_metric(url, "livepath:speech_requests") == 0
