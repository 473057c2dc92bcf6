"""Prompts for embedding and reranking: named prefixes, pairs of texts, and truncation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from livepath.checkpoint import PoolingSpec
from livepath.errors import RequestError
from livepath.inputs.request import Prompt
from livepath.text import Tokenizer

# Qwen3-Reranker was trained on this prompt, and answers it with "yes" or "no".
JUDGE_PROMPT = (
    "Judge whether the Document meets the requirements based on the Query and the Instruct provided."
)
_JUDGE_START = (
    f'<|im_start|>system\n{JUDGE_PROMPT} Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n"
)
_JUDGE_END = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
_JUDGE_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
# A text that is only a little too long is counted to its end, which tells the client how much to cut.
_MARGIN_TOKENS = 8192


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """What a request may say about its texts. With no `truncate_to`, one that is too long is refused."""

    truncate_to: int | None = None  # a number of tokens, special ones included, or -1 for the context
    truncation_side: Literal["left", "right"] = "right"
    add_special_tokens: bool = True
    prompt_name: str | None = None
    instruction: str | None = None  # for Qwen3-Reranker
    max_query_tokens: int | None = None
    max_document_tokens: int | None = None


class PoolingPrompts:
    """Tokenises the inputs of one request. `param` is the field that errors name."""

    def __init__(
        self, tokenizer: Tokenizer, spec: PoolingSpec, context: int, options: InputOptions, param: str
    ) -> None:
        self._tokenizer, self._spec, self._options, self._param = tokenizer, spec, options, param
        most = options.truncate_to
        if most is not None and (type(most) is not int or not (most == -1 or 1 <= most <= context)):
            message = (
                f"truncate_prompt_tokens must be -1, or from 1 to the context of {context}; got {most!r:.40}"
            )
            raise RequestError(message, "truncate_prompt_tokens")
        self._limit = context if most in (None, -1) else most or context
        if (name := options.prompt_name) is not None and name not in spec.prompts:
            known = ", ".join(spec.prompts) or "none"
            raise RequestError(
                f"This model has no prompt named {name!r:.80}. It has: {known}.", "prompt_name"
            )
        self._prefix = spec.default_prompt if name is None else spec.prompts[name]

    def text(self, text: str) -> Prompt:
        before, after = self._tokenizer.frame if self._options.add_special_tokens else ([], [])
        (kept,) = self._fitted([self._encode(self._prefix + text)], len(before) + len(after))
        skipped = (
            0 if self._spec.pools_prompt or not self._prefix else len(before + self._encode(self._prefix))
        )
        return Prompt([*before, *kept, *after], text, unpooled_tokens=skipped)

    def tokens(self, token_ids: list[int]) -> Prompt:
        """Ids are taken as they are, but truncation keeps the special tokens at their ends."""
        before, after = self._tokenizer.frame
        before = before if token_ids[: len(before)] == before else []
        after = after if token_ids[max(len(before), len(token_ids) - len(after)) :] == after else []
        (kept,) = self._fitted([token_ids[len(before) : len(token_ids) - len(after)]], len(before + after))
        return Prompt([*before, *kept, *after])

    def pair(self, query: str, document: str) -> Prompt:
        if self._spec.answers_yes_or_no:
            return self._judged_pair(query, document)
        frame, options = self._tokenizer.pair_frame, self._options
        texts = [
            self._encode(self._prefix + query, options.max_query_tokens),
            self._encode(document, options.max_document_tokens),
        ]
        first, second = self._fitted(texts, frame.size)
        token_ids, token_types = frame.around(first, second)
        return Prompt(token_ids, token_types=token_types)

    def _judged_pair(self, query: str, document: str) -> Prompt:
        tokenizer, options = self._tokenizer, self._options
        if query.startswith(_JUDGE_START) and document.endswith(_JUDGE_END):  # vLLM's clients write it out
            body = query.removeprefix(_JUDGE_START) + document.removesuffix(_JUDGE_END)
        else:
            instruction = options.instruction or self._prefix or _JUDGE_INSTRUCTION
            query = self._shortened(query, options.max_query_tokens)
            document = self._shortened(document, options.max_document_tokens)
            body = f"<Instruct>: {instruction}\n<Query>: {query}\n<Document>: {document}"
        start, end = (tokenizer.encode(each, add_special_tokens=False) for each in (_JUDGE_START, _JUDGE_END))
        # A control token in a document stays text, so that it cannot end the turn and answer for the model.
        escaper = tokenizer.escaper()
        token_ids = self._collect(tokenizer.encode_template_lazily(escaper.escape(body), escaper))
        (kept,) = self._fitted([token_ids], len(start + end))
        return Prompt([*start, *kept, *end])

    def _shortened(self, text: str, tokens: int | None) -> str:
        return self._tokenizer.decode(self._encode(text, tokens)) if tokens else text

    def _encode(self, text: str, most: int | None = None) -> list[int]:
        text = text.lower() if self._spec.lowercases else text
        parts = self._tokenizer.encode_lazily(text, add_special_tokens=False)
        return list(_first(parts, most))[:most] if most else self._collect(parts)

    def _collect(self, parts: Iterable[list[int]]) -> list[int]:
        """Stops well past the limit, unless it is the text's end that will be kept."""
        keeps_end = self._options.truncate_to is not None and self._options.truncation_side == "left"
        return list(_first(parts, None if keeps_end else self._limit + _MARGIN_TOKENS))

    def _fitted(self, texts: Sequence[list[int]], special_tokens: int) -> list[list[int]]:
        """Cuts one text, or the longer of two first, so that they fit beside the special tokens."""
        room, total = self._limit - special_tokens, sum(map(len, texts))
        if total <= room:
            return list(texts)
        if self._options.truncate_to is None:
            count = f"{'at least ' * (total > self._limit + _MARGIN_TOKENS)}{total + special_tokens}"
            raise RequestError(
                f"This model's maximum context length is {self._limit} tokens, but an input has {count}. "
                "Split it, or set truncate_prompt_tokens to -1 to cut it short.",
                self._param,
                "context_length_exceeded",
            )
        if room < len(texts):
            message = f"A limit of {self._limit} tokens leaves no room beside {special_tokens} special ones."
            raise RequestError(message, "truncate_prompt_tokens")
        lengths = [room]
        if len(texts) == 2:
            shorter = min(*map(len, texts), room // 2)
            lengths = [shorter, room - shorter][:: -1 if len(texts[0]) > len(texts[1]) else 1]
        if self._options.truncation_side == "left":
            return [text[len(text) - length :] for text, length in zip(texts, lengths, strict=True)]
        return [text[:length] for text, length in zip(texts, lengths, strict=True)]


def _first(parts: Iterable[list[int]], enough: int | None) -> Iterator[int]:
    """The tokens of the parts, up to the end of the one that brings more than `enough`."""
    count = 0
    for part in parts:
        yield from part
        count += len(part)
        if enough is not None and count > enough:
            return
