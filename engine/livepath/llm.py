"""The Python API, shaped like vLLM's."""

import itertools
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from livepath.config import EngineSettings
from livepath.config.ignored import without_ignored
from livepath.errors import RequestError
from livepath.inputs.audio import Transcript, TranscriptionRequest
from livepath.inputs.chat_template import Conversation
from livepath.inputs.images import ImagePart
from livepath.inputs.messages import Message
from livepath.inputs.pooling import InputOptions
from livepath.inputs.processor import InputProcessor
from livepath.inputs.request import Prompt, Request
from livepath.outputs.choice import Choice, choices_for
from livepath.outputs.format_check import report_formats
from livepath.outputs.pooling import Embeddings, Scores
from livepath.outputs.processor import run_choices
from livepath.outputs.results import (
    EmbeddingRequestOutput,
    RequestOutput,
    ScoringRequestOutput,
    embedding_output,
    request_output,
    scoring_output,
)
from livepath.runtime.loading import load_engine
from livepath.sampling.params import SamplingParams
from livepath.text import Tokenizer

# Text, token ids, {"prompt": text} or {"prompt_token_ids": ids}. A dict may have "multi_modal_data" too.
PromptInput = str | Sequence[int] | Mapping[str, Any]
ParamsInput = SamplingParams | Sequence[SamplingParams] | None
# The name of one of `lora_modules`, or None for the model itself.
AdapterInput = str | Sequence[str | None] | None


@dataclass(frozen=True)
class Metric:
    name: str
    labels: dict[str, str]
    value: float


class LLM:
    """A model from the Hub or a folder. `settings` are the fields of `livepath.config.EngineSettings`."""

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        self._engine = load_engine(os.fspath(model), EngineSettings.from_keywords(without_ignored(settings)))
        self._processor = self._engine.processor
        report_formats(self._processor.chat_template)
        self._request_ids = itertools.count()
        self._running = threading.Lock()

    def generate(
        self,
        prompts: PromptInput | Sequence[PromptInput],
        sampling_params: ParamsInput = None,
        *,
        use_tqdm: bool = True,
        priority: Sequence[int] | None = None,
        lora_request: AdapterInput = None,
    ) -> list[RequestOutput]:
        """One result for each prompt, in order. `sampling_params` and `lora_request` are shared, or lists."""
        batch = _as_list(prompts)
        if priority is not None and (not isinstance(priority, list | tuple) or len(priority) != len(batch)):
            raise RequestError("priority must be a list with an integer for each prompt.", "priority")
        each = self._params_for(len(batch), sampling_params)
        requests = [
            processor.request(self._prompt(prompt), params, urgency, _cache_salt(prompt))
            for processor, prompt, params, urgency in zip(
                self._processors_for(len(batch), lora_request),
                batch,
                each,
                priority or [0] * len(batch),
                strict=True,
            )
        ]
        return self._generate(requests, use_tqdm)

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: ParamsInput = None,
        use_tqdm: bool = True,
        *,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tools: list[Any] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool = True,
        reasoning_effort: str | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        lora_request: AdapterInput = None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or each of a list of them."""
        is_batch = isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple)
        conversations: Any = messages if is_batch else [messages]
        options = Conversation(
            messages=[],
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            variables=chat_template_kwargs,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            reasoning_effort=reasoning_effort,
            image_options=mm_processor_kwargs,
        )
        prompts = [self._processor.chat_prompt(replace(options, messages=turns)) for turns in conversations]
        each = self._params_for(len(prompts), sampling_params)
        processors = self._processors_for(len(prompts), lora_request)
        return self._generate(list(map(InputProcessor.request, processors, prompts, each)), use_tqdm)

    def embed(
        self,
        prompts: PromptInput | Sequence[PromptInput],
        *,
        use_tqdm: bool = True,
        truncate_prompt_tokens: int | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        lora_request: str | None = None,
    ) -> list[EmbeddingRequestOutput]:
        """One embedding for each prompt. A generative model gives its last token's final hidden state."""
        processor = self._processor.for_adapter(lora_request)
        options = InputOptions(truncate_to=truncate_prompt_tokens, prompt_name=prompt_name)
        make, inputs = processor.pooling_prompts(options, "prompt"), []
        for prompt in _as_list(prompts):
            given = _text_or_ids(prompt)
            own = (
                make.text(given)
                if isinstance(given, str)
                else make.tokens(processor.checked_ids(given, "prompt"))
            )
            inputs.append((own, _cache_salt(prompt)))
        embeddings = Embeddings(processor, inputs, dimensions, normalize)
        self._run(embeddings.choices, use_tqdm)
        return [
            embedding_output(str(next(self._request_ids)), choice, vector.tolist())
            for choice, vector in zip(embeddings.choices, embeddings.vectors(), strict=True)
        ]

    def score(
        self,
        queries: str | Sequence[str],
        documents: str | Sequence[str],
        /,
        *,
        use_tqdm: bool = True,
        truncate_prompt_tokens: int | None = None,
        use_activation: bool | None = None,
        instruction: str | None = None,
        lora_request: str | None = None,
    ) -> list[ScoringRequestOutput]:
        """How relevant each document is to the one query, or to the query that has the same index."""
        options = InputOptions(truncate_to=truncate_prompt_tokens, instruction=instruction)
        processor = self._processor.for_adapter(lora_request)
        scores = Scores(processor, _texts(queries), _texts(documents), options, use_activation)
        self._run(scores.choices, use_tqdm)
        return [
            scoring_output(str(next(self._request_ids)), choice, score)
            for choice, score in zip(scores.of_documents, scores.scores(), strict=True)
        ]

    def transcribe(
        self,
        audio: bytes | str | os.PathLike[str],
        *,
        language: str | None = None,
        prompt: str | None = None,
        translate: bool = False,
        timestamps: bool = False,
        temperature: float = 0,
        seed: int | None = None,
        max_tokens: int | None = None,
    ) -> Transcript:
        """What is said in an audio file, given by its path or as its bytes. For Whisper and Voxtral."""
        try:
            data = bytes(audio) if isinstance(audio, bytes | bytearray) else Path(audio).read_bytes()
        except (OSError, TypeError) as error:
            raise RequestError(f"Cannot read the audio: {error}", "file") from error
        params = SamplingParams(temperature=temperature, seed=seed, max_tokens=max_tokens)
        transcription = self._processor.transcription(
            TranscriptionRequest(data, params, language, prompt, translate, timestamps)
        )
        while request := transcription.next_request():
            (choice,) = choices_for(request, self._processor.tokenizer)
            self._run([choice], show_progress=False)
            transcription.read(choice.token_ids, choice.as_delta().text, is_last=True)
        return transcription.transcript

    def get_default_sampling_params(self) -> SamplingParams:
        return self._processor.params()

    def get_tokenizer(self) -> Tokenizer:
        return self._processor.tokenizer

    def get_metrics(self) -> list[Metric]:
        """Every sample that a server would show on `/metrics`, under the same name."""
        families = self._engine.metrics.registry.collect()
        return [
            Metric(sample.name, sample.labels, sample.value)
            for family in families
            for sample in family.samples
        ]

    def _prompt(self, prompt: object) -> Prompt:
        given = _text_or_ids(prompt, "multi_modal_data", "mm_processor_kwargs")
        if isinstance(prompt, Mapping) and (images := _images(prompt.get("multi_modal_data"))):
            return self._processor.image_prompt(given, images, prompt.get("mm_processor_kwargs"))
        return (
            self._processor.text_prompt(given)
            if isinstance(given, str)
            else self._processor.token_prompt(given)
        )

    def _processors_for(self, prompts: int, adapters: AdapterInput) -> list[InputProcessor]:
        each: Sequence[Any] = adapters if isinstance(adapters, list | tuple) else [adapters] * prompts
        if len(each) != prompts:
            raise RequestError(
                f"lora_request must be an adapter's name, or one for each of the {prompts} prompts."
            )
        return list(map(self._processor.for_adapter, each))

    def _params_for(self, prompts: int, params: ParamsInput) -> Sequence[SamplingParams]:
        if params is None:
            params = self.get_default_sampling_params()
        each: Sequence[Any] = params if isinstance(params, list | tuple) else [params] * prompts
        if len(each) != prompts or not all(isinstance(entry, SamplingParams) for entry in each):
            raise RequestError(
                f"sampling_params must be one SamplingParams, or one for each of the {prompts} prompts."
            )
        return each

    def _generate(self, requests: list[Request], show_progress: bool) -> list[RequestOutput]:
        tokenizer = self._processor.tokenizer
        by_request = [choices_for(request, tokenizer) for request in requests]
        self._run(list(itertools.chain.from_iterable(by_request)), show_progress)
        return [request_output(str(next(self._request_ids)), choices, tokenizer) for choices in by_request]

    def _run(self, choices: list[Choice], show_progress: bool) -> None:
        hide = None if show_progress else True  # None shows the bar only on a terminal
        progress = tqdm(total=len(choices), desc="Processing prompts", disable=hide)
        with self._running, progress, closing(run_choices(self._engine, choices)) as deltas:
            for delta in deltas:
                progress.update(delta.finish_reason is not None)


def _as_list(prompts: object) -> Sequence[object]:
    """A single prompt becomes a list of one. A list of integers is a single prompt."""
    batch = prompts.tolist() if isinstance(prompts, np.ndarray) else prompts
    if not isinstance(batch, list | tuple) or (batch and isinstance(batch[0], int | np.integer)):
        return [batch]
    return batch


def _text_or_ids(prompt: object, *other_keys: str) -> str | Iterable[object]:
    if isinstance(prompt, Mapping):
        for key, value in prompt.items():
            is_empty = value is None or (isinstance(value, Mapping) and not value)
            if key not in ("prompt", "prompt_token_ids", "cache_salt", *other_keys) and not is_empty:
                raise RequestError(f"A prompt cannot have {key!r:.40} here.", "prompt")
        prompt = prompt.get("prompt_token_ids", prompt.get("prompt"))
    if isinstance(prompt, str | list | tuple | range | np.ndarray):
        return prompt
    raise RequestError(
        "A prompt must be text, token ids, or a dict with prompt or prompt_token_ids.", "prompt"
    )


def _images(data: object) -> list[ImagePart]:
    """The images in vLLM's `multi_modal_data`, which has one or a list of them."""
    if data is None:
        return []
    if not isinstance(data, Mapping) or any(kind != "image" and data[kind] is not None for kind in data):
        raise RequestError('multi_modal_data must be a dict whose only key is "image".', "prompt")
    given = data.get("image")
    if not isinstance(given, list | tuple):
        return [] if given is None else [ImagePart(given, "multi_modal_data.image")]
    return [ImagePart(image, f"multi_modal_data.image[{index}]") for index, image in enumerate(given)]


def _texts(given: object) -> Sequence[str]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list | tuple) or not all(isinstance(each, str) for each in texts):
        raise RequestError(f"Queries and documents must be a text or a list of texts; got {given!r:.80}")
    return texts


def _cache_salt(prompt: object) -> str | None:
    return prompt.get("cache_salt") if isinstance(prompt, Mapping) else None
