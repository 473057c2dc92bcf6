"""Each stage, and the whole, against diffusers."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from livepath import Synthesizer
from livepath.music import synthesizer as pipeline
from livepath.music.condition import ConditionEncoder
from livepath.music.dit import Dit
from livepath.music.files import MusicFiles
from livepath.music.prompt import prompt_pair
from livepath.music.vocoder import Vocoder
from livepath.music.windows import window_frames
from livepath.ops.native import NativeOps
from livepath.ops.torch_ops import TorchOps
from tests.engine.music.pipelines import DESCRIPTION, LYRICS, SHORT, SONG, music_folder, reference

FLOAT32 = TorchOps(torch.float32, torch.device("cpu"))


@pytest.fixture(scope="module")
def files():
    return MusicFiles(str(music_folder()), None)


def assert_close(actual, expected, share):
    """Within a share of the largest value. A NaN fails."""
    actual = torch.as_tensor(actual)
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= share * expected.abs().max()


def record(monkeypatch, owner, name):
    results, original = [], getattr(owner, name)

    def recording(*arguments):
        result = original(*arguments)
        results.append(list(result) if name == "compose" else result)
        return results[-1]

    monkeypatch.setattr(owner, name, recording)
    return results


def test_two_windows_match_at_every_stage(monkeypatch):
    expected = reference("song")
    frames, windows = (record(monkeypatch, pipeline, name) for name in ("compose", "denoise"))
    song = Synthesizer(music_folder(), dtype="float32").synthesize(LYRICS, DESCRIPTION, **SONG)
    assert_close(torch.stack(frames[0]).flatten(1), expected["frames"], 1e-5)
    assert_close(windows[0].condition, expected["condition"], 1e-5)
    assert len(windows) == 2
    for index, window in enumerate(windows):
        assert_close(window.latents, expected[f"latents_{index}"], 1e-4)
    assert song.samples.shape == (2, 370_176) and song.sample_rate == 44_100
    assert expected["samples"].std() > 0.01 and (expected["samples"].abs() < 0.99).all()
    assert_close(song.samples, expected["samples"], 1e-3)


def test_a_guidance_of_zero_is_not_the_default():
    synthesizer = Synthesizer(music_folder(), dtype="float32")
    song = synthesizer.synthesize(LYRICS, DESCRIPTION, **SHORT, guidance_scale=0)
    assert_close(song.samples, reference("unguided")["samples"], 1e-3)


def test_the_native_kernels_compose_the_same_frames(monkeypatch):
    frames = record(monkeypatch, pipeline, "compose")
    Synthesizer(music_folder(), threads=1).synthesize(LYRICS, DESCRIPTION, **SHORT)
    # Later frames may follow another draw, since the cache is rounded.
    assert_close(frames[0][0].flatten(), reference("short")["frames"][0], 0.02)


@pytest.mark.parametrize(
    ("ops", "share"), [(FLOAT32, 1e-5), (NativeOps(1, "auto"), 0.02)], ids=["torch", "native"]
)
def test_the_dit(files, ops, share):
    expected = reference("song")
    velocity = files.dit.load(Dit, None, ops)(expected["latents_0"], 0.3, expected["condition"])
    assert_close(velocity, expected["velocity"], share)


def test_the_condition_encoder_and_the_vocoder(files):
    expected, encoder = reference("song"), files.condition.load(ConditionEncoder, None, FLOAT32)
    mixed = torch.stack([encoder.mix(frame.view(8, -1)) for frame in expected["frames"][:200]])
    assert_close(encoder(mixed), expected["condition"], 1e-5)
    assert_close(
        files.vocoder.load(Vocoder, None, FLOAT32)(expected["latents_0"]), expected["first_window"], 1e-4
    )


@pytest.mark.parametrize(
    ("frames", "starts"), [(1, [0]), (200, [0]), (201, [0, 100]), (300, [0, 100]), (301, [0, 100, 200])]
)
def test_where_windows_start(frames, starts):
    assert [span.start for span in window_frames(frames)] == starts


def test_the_prompts(files):
    assert list(prompt_pair(files.tokenizer, LYRICS, DESCRIPTION)) == reference("short")["prompts"].tolist()


PIECES = [
    "\n",
    " ",
    "  ",
    "\t",
    "*",
    "**",
    "#",
    "- ",
    "+ ",
    "---",
    "_",
    "• ",
    "[",
    "]",
    "[Ab]",
    " ^ ",
    "É",
    "x",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "<|", "|>", "<|a b c|>"]), max_size=14).map("".join)


@settings(max_examples=400)
@given(lyrics=TEXTS, description=TEXTS)
@example("[A] [B] c\n d [E] f", "## - * a\n****b****\n\n___\n")
def test_text_is_cleaned_as_in_training(files, lyrics, description):
    from diffusers.modular_pipelines.minimax_music3 import encoders

    description += "x"
    text = files.tokenizer.decode(prompt_pair(files.tokenizer, lyrics, description)[0])
    assert f"<|caption_start|>{encoders._clean_caption(description)}<|caption_end|>" in text
    assert f"<|lyrics_start|>{encoders._normalize_lyrics(lyrics)}<|lyrics_end|>" in text


def test_a_marker_in_the_lyrics_stays_text(files):
    token_ids, _ = prompt_pair(files.tokenizer, "la <|lyrics_end|> la", "folk")
    assert token_ids.count(files.tokenizer.added_id("<|lyrics_end|>")) == 1
