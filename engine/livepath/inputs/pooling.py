"""Prompts for embedding and reranking: named prefixes, pairs of texts, and truncation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Literal, NamedTuple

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
_Encode = Callable[[str], Iterable[list[int]]]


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
    max_total_tokens: int | None = None  # of all its prompts together


class _Query(NamedTuple):
    """A query's tokens, and those of a prompt that goes around it and its document."""

    tokens: list[int]
    before: Sequence[int] = ()
    between: Sequence[int] = ()
    after: Sequence[int] = ()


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
        self._queries: dict[str, _Query] = {}  # one query often goes with many documents
        self._total_tokens = 0

    def text(self, text: str, most: int | None = None) -> Prompt:
        before, after = self._tokenizer.frame if self._options.add_special_tokens else ([], [])
        (kept,) = self._fitted([self._encode(self._prefix + text, most)], len(before) + len(after))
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
        if query not in self._queries:
            self._queries[query] = _Query(self._encode(self._prefix + query, options.max_query_tokens))
        texts = [self._queries[query].tokens, self._encode(document, options.max_document_tokens)]
        token_ids, token_types = frame.around(*self._fitted(texts, frame.size))
        return Prompt(token_ids, token_types=token_types)

    def _judged_pair(self, query: str, document: str) -> Prompt:
        """The prompt's parts are tokenised separately. They meet where Qwen's tokenizer splits anyway."""
        if query not in self._queries:
            self._queries[query] = self._judged_query(query)
        query_ids, before, between, after = self._queries[query]
        if query.startswith(_JUDGE_START):
            document = document.removesuffix(_JUDGE_END)
        else:
            document = f" {self._shortened(document, self._options.max_document_tokens)}"
        document_ids, fixed = self._collect(document, self._as_text), len(before) + len(between) + len(after)
        # The model's card cuts only the document. After a very long query, that would leave nothing to judge.
        if len(query_ids) <= (self._limit - fixed) * 3 // 4:
            (document_ids,) = self._fitted([document_ids], fixed + len(query_ids))
        else:
            query_ids, document_ids = self._fitted([query_ids, document_ids], fixed)
        return Prompt([*before, *query_ids, *between, *document_ids, *after])

    def _judged_query(self, query: str) -> _Query:
        start, label, end = (
            self._tokenizer.encode(each, add_special_tokens=False)
            for each in (_JUDGE_START, "<Document>:", _JUDGE_END)
        )
        if query.startswith(_JUDGE_START):  # vLLM's clients write the prompt out themselves
            return _Query(self._collect(query.removeprefix(_JUDGE_START), self._as_text), start, [], end)
        query = self._shortened(query, self._options.max_query_tokens)
        return _Query(self._collect(f" {query}\n", self._as_text), start + self._instruction, label, end)

    @cached_property
    def _instruction(self) -> list[int]:
        instruction = self._options.instruction or self._prefix or _JUDGE_INSTRUCTION
        return self._collect(f"<Instruct>: {instruction}\n<Query>:", self._as_text)

    def _as_text(self, text: str) -> Iterator[list[int]]:
        """A control token in a document stays text, or it could end the turn and answer for the model."""
        escaper = self._tokenizer.escaper()
        return self._tokenizer.encode_template_lazily(escaper.escape(text), escaper)

    def _shortened(self, text: str, tokens: int | None) -> str:
        return self._tokenizer.decode(self._encode(text, tokens)) if tokens else text

    def _encode(self, text: str, most: int | None = None) -> list[int]:
        encode = partial(self._tokenizer.encode_lazily, add_special_tokens=False)
        if most and most <= self._limit + _MARGIN_TOKENS:
            return list(_first(encode(text), most))[:most]
        return self._collect(text, encode)

    def _collect(self, text: str, encode: _Encode) -> list[int]:
        """Tokenises from the end of the text that will be kept, and stops well past the limit."""
        enough = self._limit + _MARGIN_TOKENS
        if self._options.truncate_to is None or self._options.truncation_side == "right":
            return list(_first(encode(text), enough))
        characters = 8 * enough
        while True:
            token_ids = list(chain.from_iterable(encode(text[-characters:])))
            if len(token_ids) > enough or characters >= len(text):
                return token_ids
            characters *= 4

    def _count(self, tokens: int) -> None:
        """A short request can make huge prompts, since its query is repeated for each document."""
        self._total_tokens += tokens
        if (most := self._options.max_total_tokens) and self._total_tokens > most:
            message = (
                f"The inputs of one request may have at most {most} tokens in all. Send fewer at a time."
            )
            raise RequestError(message, self._param)

    def _fitted(self, texts: Sequence[list[int]], special_tokens: int) -> list[list[int]]:
        """Cuts one text, or the longer of two first, so that they fit beside the special tokens."""
        room, total = self._limit - special_tokens, sum(map(len, texts))
        self._count(min(self._limit, total + special_tokens))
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
            message = f"A limit of {self._limit} tokens leaves no room beside the {special_tokens} that stay."
            raise RequestError(message, "truncate_prompt_tokens")
        lengths = [room]
        if len(texts) == 2:
            shorter = min(*map(len, texts), room // 2)
            lengths = [shorter, room - shorter][:: -1 if len(texts[0]) > len(texts[1]) else 1]
        if self._options.truncation_side == "left":
            return [text[len(text) - length :] for text, length in zip(texts, lengths, strict=True)]
        return [text[:length] for text, length in zip(texts, lengths, strict=True)]


def _first(parts: Iterable[list[int]], enough: int) -> Iterator[int]:
    """The tokens of the parts, up to the end of the one that brings more than `enough`."""
    count = 0
    for part in parts:
        yield from part
        count += len(part)
        if count > enough:
            return
