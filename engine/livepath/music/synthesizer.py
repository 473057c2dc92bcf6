"""MiniMax-Music3: lyrics and a description go through the language model, depth decoder, DiT and vocoder."""

import os
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from livepath.checkpoint import using_hub_token
from livepath.config import SpeechSettings
from livepath.errors import Cancelled, GenerationError, RequestError
from livepath.music.condition import ConditionEncoder
from livepath.music.depth import DepthDecoder
from livepath.music.dit import Dit
from livepath.music.files import MusicFiles
from livepath.music.frames import compose
from livepath.music.language import LanguageModel
from livepath.music.placement import Stage, place_depth, place_dit, place_language
from livepath.music.profile import Profile
from livepath.music.prompt import prompt_pair
from livepath.music.request import MusicRequest
from livepath.music.song import Progress, Song
from livepath.music.vocoder import Vocoder
from livepath.music.windows import Window, cropped, denoise, window_frames
from livepath.ops import choose_ops
from livepath.ops.backends import choose_speech_ops
from livepath.ops.torch_ops import TorchOps

_MAX_FRAMES = 9000

Report = Callable[[Progress], None]


@dataclass(frozen=True)
class Job:
    """A request that is known to fit the model."""

    request: MusicRequest
    prompts: tuple[list[int], list[int]]
    frames: int


class Synthesizer:
    """A model from the Hub or a folder. `settings` are the fields of `livepath.config.SpeechSettings`."""

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        chosen = SpeechSettings.from_keywords(settings)
        device, host = choose_speech_ops(chosen), choose_ops(chosen.cpu_settings())
        if chosen.threads is not None:
            torch.set_num_threads(chosen.threads)
        with using_hub_token(chosen.hf_token):
            files = MusicFiles(os.fspath(model), chosen.revision)
        self.profile = profile = Profile()
        self._tokenizer = files.tokenizer
        self._running = threading.Lock()

        rounding = chosen.quantization
        language = Stage(partial(files.language.load, LanguageModel, rounding), host, "ar.lm_host")
        depth = Stage(partial(files.depth.load, DepthDecoder, rounding), host, "ar.depth_host")
        dit = Stage(partial(files.dit.load, Dit, None), host, "denoise.dit_host")
        language = place_language(language, device, profile)
        depth = place_depth(depth, device, profile)
        dit = place_dit(dit, device, profile)
        self._language, self._depth, self._dit = language, depth, dit
        with profile.timing("load"):
            plain = TorchOps(torch.float32, device.device if device else torch.device("cpu"))
            self._condition = files.condition.load(ConditionEncoder, None, plain)
            self._vocoder = files.vocoder.load(Vocoder, None, plain)
            for stage in (language, depth, dit):
                stage.module()
        self.description = depth.ops.description

    def synthesize(
        self,
        lyrics: str,
        description: str,
        *,
        audio_duration: float = MusicRequest.audio_duration,
        num_inference_steps: int = MusicRequest.num_inference_steps,
        guidance_scale: float = MusicRequest.guidance_scale,
        seed: int | None = None,
        on_progress: Report | None = None,
        cancel: threading.Event | None = None,
    ) -> Song:
        """A song of at most `audio_duration` seconds. Setting `cancel` makes it raise `Cancelled`."""
        request = MusicRequest(lyrics, description, audio_duration, num_inference_steps, guidance_scale, seed)
        return self.run(self.prepare(request), on_progress, cancel)

    def prepare(self, request: MusicRequest) -> Job:
        rate = self._condition.config.frame_rate
        frames = int(min(request.audio_duration * rate, _MAX_FRAMES))
        if frames == 0:
            raise RequestError(
                f"audio_duration must be at least one frame, {1 / rate:g} seconds.", "audio_duration"
            )
        return Job(request, prompt_pair(self._tokenizer, request.lyrics, request.description), frames)

    def run(self, job: Job, on_progress: Report | None, cancel: threading.Event | None) -> Song:
        """Makes the song. Calls from several threads run one at a time."""

        def report(progress: Progress) -> None:
            if cancel is not None and cancel.is_set():
                raise Cancelled("The song was cancelled.")
            if on_progress is not None:
                on_progress(progress)

        seed = secrets.randbits(32) if job.request.seed is None else int(job.request.seed)
        generator = torch.Generator().manual_seed(seed)
        with self._running:
            frames = self._compose(job, generator, report)
            samples = torch.cat(list(self._render(frames, job.request, generator, report)), 1)
        if samples.isnan().any():
            raise GenerationError("The model produced audio that is not finite.")
        return Song(samples.numpy(), self._vocoder.config.sampling_rate, seed)

    def _compose(self, job: Job, generator: torch.Generator, report: Report) -> Tensor:
        on_chunk = partial(report, Progress("composing", 0, job.frames))
        frames = []
        for states in compose(
            self._language, self._depth, job.prompts, job.frames, generator, self.profile, on_chunk
        ):
            frames.append(self._condition.mix(states))
            report(Progress("composing", len(frames), job.frames))
        if not frames:
            raise RequestError("The model ended the song before its first frame. Try another seed.", "seed")
        return torch.stack(frames)

    def _render(
        self, frames: Tensor, request: MusicRequest, generator: torch.Generator, report: Report
    ) -> Iterator[Tensor]:
        spans, steps, guidance = (
            window_frames(len(frames)),
            request.num_inference_steps,
            request.guidance_scale,
        )
        passes, total = count(1), len(spans) * steps * (1 if guidance == 1 else 2)

        def velocity(latents: Tensor, time: float, condition: Tensor) -> Tensor:
            with self.profile.timing(self._dit.bucket):
                result = self._dit.module()(latents, time, condition)
            report(Progress("rendering", next(passes), total))
            return result

        window = None
        for span in spans:
            with self.profile.timing("acoustic.condition"):
                condition = self._condition(frames[span])
            noise = torch.randn(self._dit.module().config.in_channels, len(condition), generator=generator).T
            window = denoise(velocity, Window(noise, condition), window, steps, guidance)
            with self.profile.timing("vocoder"):
                samples = self._vocoder(window.latents)
            yield cropped(
                samples, self._condition.config.output_hop_length, span == spans[0], span == spans[-1]
            )
