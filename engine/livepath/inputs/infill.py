"""Fill-in-the-middle: prompts that ask a code model for the text between a prefix and a suffix.

No checkpoint states its convention, so it is recognised by the tokens in the vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from livepath.inputs.request import Prompt
from livepath.inputs.token_limit import TokenLimit
from livepath.text import Tokenizer

NO_INFILL = (
    "This model cannot fill in the middle: its vocabulary has no tokens for that. "
    "Use a code model such as Qwen2.5-Coder, or send only the text before the gap."
)


@dataclass(frozen=True)
class _Convention:
    prefix: str
    suffix: str
    middle: str | None
    suffix_first: bool = False
    spaced_prefix: bool = False  # the prefix, alone of the parts, gets SentencePiece's leading space


_CONVENTIONS = (
    _Convention("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen, CodeGemma, Granite 4
    _Convention("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite 3
    _Convention("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    _Convention("<\uff5cfim▁begin\uff5c>", "<\uff5cfim▁hole\uff5c>", "<\uff5cfim▁end\uff5c>"),  # DeepSeek
    _Convention("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),  # GLM
    _Convention("<|prefix|>", "<|suffix|>", "<|middle|>"),  # Falcon
    _Convention("▁<PRE>", "▁<SUF>", "▁<MID>", spaced_prefix=True),  # Code Llama
    _Convention("<PRE>", "<SUF>", "<MID>", spaced_prefix=True),
    _Convention("<[fim-prefix]>", "<[fim-suffix]>", "<[fim-middle]>", suffix_first=True),  # Seed-Coder
    _Convention("[PREFIX]", "[SUFFIX]", None, suffix_first=True, spaced_prefix=True),  # Codestral
)
_REPOSITORY = ("<|repo_name|>", "<repo_name>")
_FILE_SEPARATOR = ("<|file_sep|>", "<file_sep>", "<|file_separator|>")
# A chat model's own end tokens often leave out those that end a middle.
_ENDS = ("<|endoftext|>", "<|end_of_text|>", "▁<EOT>", "<EOT>", "<|EOT|>", "<|fim_pad|>", "<fim_pad>")
# Text that is to be cut is first cut to this many characters for each token, which bounds the work.
_CHARACTERS_PER_TOKEN = 32


class Infill:
    def __init__(self, tokenizer: Tokenizer, convention: _Convention, context: int) -> None:
        self._tokenizer = tokenizer
        self._convention = convention
        self._context = context
        marks = (convention.prefix, convention.suffix, convention.middle)
        self._stop_ids = frozenset(self._ids(*marks, *_REPOSITORY, *_FILE_SEPARATOR, *_ENDS))

    def prompt(self, prefix: str, suffix: str) -> Prompt:
        """Refuses what does not fit the context."""
        return self._joined(
            [], self._encode(prefix, self._convention.spaced_prefix), self._encode(suffix), []
        )

    def fitted_prompt(
        self, prefix: str, suffix: str, begun: str, files: Sequence[tuple[str, str]], max_tokens: int
    ) -> tuple[Prompt, bool]:
        """Keeps the text nearest the gap, and returns whether any was cut.

        `begun` is the start of the middle. `files` are other files' names and texts, which are cut first.
        """
        start = self._encode(begun)
        room = self._context - min(max_tokens, self._context // 4 + 1)
        room = max(0, room - len(self._joined([], [], [], start).token_ids))
        most = max(1, room) * _CHARACTERS_PER_TOKEN
        before = self._encode(prefix[-most:], self._convention.spaced_prefix, is_cut=True)
        after = self._encode(suffix[:most], is_cut=True)
        others, left_out = self._other_files(files, most)
        is_cut = left_out or max(len(prefix), len(suffix)) > most or len(before + after + others) > room
        after = after[: max(room // 4, room - len(before))]
        before = _last(before, room - len(after))
        return self._joined(_last(others, room - len(before + after)), before, after, start), is_cut

    def _joined(self, others: list[int], prefix: list[int], suffix: list[int], begun: list[int]) -> Prompt:
        marks = self._convention
        parts = [self._ids(marks.prefix) + prefix, self._ids(marks.suffix) + suffix]
        first, second = parts[::-1] if marks.suffix_first else parts
        bos, _ = self._tokenizer.frame
        return Prompt(
            bos + others + first + second + self._ids(marks.middle) + begun, stop_ids=self._stop_ids
        )

    def _other_files(self, files: Sequence[tuple[str, str]], characters: int) -> tuple[list[int], bool]:
        """Lays the last files out as Qwen2.5-Coder does, and returns whether any text is left out."""
        separator, repository = self._ids(*_FILE_SEPARATOR)[:1], self._ids(*_REPOSITORY)[:1]
        parts = [separator + self._encode("filename\n")] if separator and files else []
        for name, text in reversed(files):
            whole = f"{name}\n{text}" if separator else f"{text}\n\n"
            parts.append(separator + self._encode(whole[-characters:], is_cut=True))
            if (characters := characters - len(whole) - _CHARACTERS_PER_TOKEN) <= 0:
                break
        if repository and files:
            parts.append(repository + self._encode("myproject\n"))
        return [token for part in reversed(parts) for token in part], characters <= 0

    def _encode(self, text: str, spaced: bool = False, is_cut: bool = False) -> list[int]:
        """Control tokens in a user's code stay ordinary text."""
        tokenizer, escaper = self._tokenizer, self._tokenizer.escaper()
        # SentencePiece puts a space before a text. After a line break, which is then dropped, it puts none.
        lead = tokenizer.encode("\n", add_special_tokens=False)
        drops_space = not spaced and b"".join(map(tokenizer.token_bytes, lead)) == b" \n"
        parts = tokenizer.encode_template_lazily("\n" * drops_space + escaper.escape(text), escaper)
        if is_cut:
            token_ids = [token for part in parts for token in part]
        else:
            token_ids = TokenLimit(tokenizer, self._context, "prompt").collect(parts, len(text))
        return token_ids[len(lead) :] if drops_space and token_ids[: len(lead)] == lead else token_ids

    def _ids(self, *names: str | None) -> list[int]:
        """The ids of those of the tokens that the vocabulary has."""
        return [token for name in names if name and (token := self._tokenizer.token_id(name)) is not None]


def find_infill(tokenizer: Tokenizer, context: int) -> Infill | None:
    for each in _CONVENTIONS:
        names = filter(None, (each.prefix, each.suffix, each.middle))
        if all(tokenizer.token_id(name) is not None for name in names):
            return Infill(tokenizer, each, context)
    return None


def _last(token_ids: list[int], count: int) -> list[int]:
    return token_ids[max(0, len(token_ids) - count) :]
