"""Which back end ran, as the profile tells it: the audio is the same on each."""

import numpy as np
import pytest
import torch

from livepath import Synthesizer
from livepath.errors import SettingsError
from tests.engine.music.pipelines import DESCRIPTION, LYRICS, SHORT, music_folder, reference

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["torch-cpu", pytest.param("cuda", marks=NO_GPU)]
# Five frames and the one that is discarded, and two passes in each of three steps.
STAGES = {
    "lm": ("ar.lm_staging", "ar.lm", 5),
    "depth": ("ar.depth_staging", "ar.depth", 6),
    "dit": ("acoustic.dit_staging", "denoise.dit", 6),
}


def calls_in_two_songs(device):
    synthesizer = Synthesizer(music_folder(), speech_device=device, threads=1)
    for _ in range(2):
        synthesizer.synthesize(LYRICS, DESCRIPTION, **SHORT)
    return {name: bucket.calls for name, bucket in synthesizer.profile.buckets().items()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stage", STAGES)
def test_a_device_stages_once_and_the_host_never_runs(stage, device):
    (staging, bucket, each), calls = STAGES[stage], calls_in_two_songs(device)
    assert calls.get(staging) == 1
    assert calls.get(f"{bucket}_device") == 2 * each
    assert f"{bucket}_host" not in calls


@pytest.mark.parametrize("device", DEVICES)
def test_a_device_makes_the_audio_of_diffusers(device):
    synthesizer = Synthesizer(music_folder(), speech_device=device, dtype="float32")
    samples = synthesizer.synthesize(LYRICS, DESCRIPTION, **SHORT).samples
    expected = reference("short")["samples"].numpy()
    # cuDNN convolves in TF32.
    assert np.abs(samples - expected).max() < (1e-2 if device == "cuda" else 1e-4)


def test_the_host_stages_nothing():
    calls = calls_in_two_songs("0")
    assert all(calls[f"{bucket}_host"] == 2 * each for _, bucket, each in STAGES.values())
    assert not [name for name in calls if name.endswith(("_staging", "_device"))]


@pytest.mark.parametrize(
    ("device", "named"), [("cuda:63", "cuda:63"), (64, "64 .*cuda:63"), ("tpu", "'tpu'")]
)
def test_an_absent_device_is_refused_before_the_model_is_looked_for(device, named, tmp_path):
    with pytest.raises(SettingsError, match=f"--speech-device.*{named}"):
        Synthesizer(tmp_path, speech_device=device)
