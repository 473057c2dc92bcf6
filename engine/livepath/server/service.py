"""Turns a request's JSON into choices that are ready to run, and the writer of their reply."""

from collections.abc import Mapping
from typing import TypeVar

from livepath.config import ServerSettings
from livepath.errors import RequestError
from livepath.inputs.processor import InputProcessor
from livepath.outputs.choice import choices_for
from livepath.server.dialects.base import Body
from livepath.server.dialects.chat import ChatBody
from livepath.server.dialects.completions import CompletionBody
from livepath.server.dialects.infill import InfillBody
from livepath.server.dialects.messages import MessagesBody
from livepath.server.dialects.ollama import OllamaChatBody, OllamaGenerateBody
from livepath.server.dialects.pooling import PoolingBody
from livepath.server.dialects.request import GenerationBody
from livepath.server.dialects.responses import ResponsesBody
from livepath.server.dialects.writer import Generation, ReplyWriter, Writer
from livepath.server.names import Names
from livepath.server.wire import Json

_Body = TypeVar("_Body", bound=Body)

DIALECTS: Mapping[str, type[GenerationBody]] = {
    "/v1/chat/completions": ChatBody,
    "/v1/completions": CompletionBody,
    "/v1/responses": ResponsesBody,
    "/v1/messages": MessagesBody,
    "/api/chat": OllamaChatBody,
    "/api/generate": OllamaGenerateBody,
    "/infill": InfillBody,
}


class Service:
    """The routes of one model, for one API key. It blocks, and any thread may call it."""

    def __init__(self, processor: InputProcessor, names: Names, settings: ServerSettings) -> None:
        self.processor = processor
        self.settings = settings
        self.names = names

    def read(self, shape: type[_Body], data: Json) -> _Body:
        body = shape.read(data)
        self.names.resolve(body.model)
        return body

    def prepare(self, body: GenerationBody) -> ReplyWriter:
        try:
            return body.writer(self._generation(body))
        except RequestError as error:
            error.param = body.client_field_name(error.param)
            raise

    def prepare_pooling(self, body: PoolingBody) -> Writer:
        if body.input_count() > (most := self.settings.max_pooling_inputs):
            raise RequestError(f"A request may have at most {most} texts (--max-pooling-inputs).", "input")
        return body.writer(self._processor_for(body), self.names.resolve(body.model))

    def _processor_for(self, body: Body) -> InputProcessor:
        name = self.names.resolve(body.model)
        return self.processor.for_adapter(name) if name in self.processor.adapter_names else self.processor

    def _generation(self, body: GenerationBody) -> Generation:
        processor, most = self._processor_for(body), self.settings.max_request_sequences
        params = processor.params(**body.sampling_kwargs())
        if body.prompt_count() * params.n > most:
            message = f"The number of prompts times n must be at most {most} (--max-request-sequences)."
            raise RequestError(message, "prompt" if body.prompt_count() > 1 else "n")
        choices = [
            choices_for(
                processor.request(prompt, params, body.priority, body.cache_salt), processor.tokenizer
            )
            for prompt in body.prompts(processor)
        ]
        reports_cache = self.settings.enable_prompt_tokens_details
        return Generation(self.names.resolve(body.model), choices, processor.tokenizer, reports_cache)
