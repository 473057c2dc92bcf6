"""`/v1/audio/speech`. Songs are made one at a time on a thread of their own, while they are wanted."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, ClassVar, Self

from prometheus_client import CollectorRegistry, Gauge
from pydantic import Field
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from livepath.config import ServerSettings, SpeechSettings
from livepath.music.request import MusicRequest
from livepath.server.dialects.base import Body
from livepath.server.dialects.request import SamplingFields
from livepath.server.errors import HttpError, explained
from livepath.server.names import Names
from livepath.server.reply import error_response, while_connected
from livepath.server.wire import Json
from livepath.server.worker import ModelWorker

if TYPE_CHECKING:
    from livepath.music.song import Song
    from livepath.music.synthesizer import Job

_ALIASES = {
    "input": "lyrics",
    "prompt": "description",
    "instructions": "description",
    "duration": "audio_duration",
}


class SpeechBody(Body):
    unsupported: ClassVar[Mapping[str, tuple[object, ...]]] = {
        **dict.fromkeys([*SamplingFields.model_fields.keys() - {"seed"}, "max_tokens", "max_new_tokens"], ()),
        "voice": ("",),  # OpenAI's SDK insists on one
        "speed": (1,),
        "stream": (False,),
        "stream_format": (),
        "response_format": ("wav",),
    }

    lyrics: str = Field(description="Also called input.")
    description: str = Field(
        description="Genre, mood, voice and instruments. Also called prompt or instructions."
    )
    audio_duration: float = Field(
        MusicRequest.audio_duration, description="Most seconds. Also called duration."
    )
    num_inference_steps: int = MusicRequest.num_inference_steps
    guidance_scale: float = MusicRequest.guidance_scale
    seed: int | None = None
    extra_params: Json = Field({}, description="Any of these fields, which win over those outside.")

    @classmethod
    def read(cls, data: Json) -> Self:
        extra = data.get("extra_params")
        return super().read(_respelled(data) | (_respelled(extra) if isinstance(extra, dict) else {}))


def _respelled(data: Json) -> Json:
    given = {name: value for name, value in data.items() if value is not None}
    return {name: given[alias] for alias, name in _ALIASES.items() if alias in given} | given


class SpeechWorker(ModelWorker):
    def __init__(
        self, model: str, names: tuple[str, ...], speech: SpeechSettings, settings: ServerSettings
    ) -> None:
        from livepath.music.synthesizer import Synthesizer

        super().__init__(settings)
        self.names = Names(model, names, {})
        self._synthesizer = synthesizer = Synthesizer(model, **vars(speech))
        self.description = synthesizer.description
        self._thread = ThreadPoolExecutor(1, "speech")
        # Only the event loop touches these.
        self._jobs: dict[threading.Event, asyncio.Future[Song]] = {}
        self.registry = CollectorRegistry()
        self.registry.register(synthesizer.profile)
        songs = Gauge("livepath:speech_requests", "Songs being made or waiting", registry=self.registry)
        songs.set_function(self._jobs.__len__)

    def reply(self, body: SpeechBody) -> Response:
        self.names.resolve(body.model)
        request = MusicRequest(**body.model_dump(exclude={"model", "extra_params"}))
        return _SongReply(self, self._synthesizer.prepare(request))

    async def song(self, job: "Job") -> "Song":
        self._admit(len(self._jobs))
        cancel = threading.Event()
        self._jobs[cancel] = asyncio.wrap_future(
            self._thread.submit(self._synthesizer.run, job, None, cancel)
        )
        try:
            return await self._jobs[cancel]
        finally:
            cancel.set()
            del self._jobs[cancel]

    def _fail_requests(self, error: HttpError) -> None:
        for result in self._jobs.values():
            if not result.done():
                result.set_exception(error)


class _SongReply(Response):
    def __init__(self, worker: SpeechWorker, job: "Job") -> None:
        super().__init__()
        self._worker = worker
        self._job = job

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self._respond(scope, receive, send))

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            song = await self._worker.song(self._job)
            response = Response(
                await asyncio.to_thread(song.wav), 200, {"X-Seed": str(song.seed)}, "audio/wav"
            )
        except Exception as error:
            response = error_response(scope["path"], explained(error))
        await response(scope, receive, send)
