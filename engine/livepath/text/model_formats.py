"""The formats of one model's calls and reasoning, chosen from its chat template and the flags."""

from collections.abc import Iterable

from livepath.text import harmony
from livepath.text.formats import CALL_FORMATS, REASONING_FORMATS, choose_format
from livepath.text.markup import HERMES
from livepath.text.tokenizer import Tokenizer


class ModelFormats:
    def __init__(self, template: str, call_parser: str, reasoning_parser: str) -> None:
        self._call_parser, self._reasoning_parser = call_parser, reasoning_parser
        calls = choose_format(CALL_FORMATS, call_parser, template)
        self.reasoning = choose_format(REASONING_FORMATS, reasoning_parser, template)
        self.is_harmony = calls is harmony.HARMONY_CALLS or self.reasoning is harmony.HARMONY_REASONING
        if self.is_harmony:  # its channels hold both, so it cannot be paired with another format
            calls = harmony.HARMONY_CALLS
            self.reasoning = None if reasoning_parser == "none" else harmony.HARMONY_REASONING
        self.calls = calls or HERMES
        self.knows_calls = calls is not None
        self.lacks_reasoning = self.reasoning is None and reasoning_parser != "none"

    def describe(self) -> str:
        calls = _described(self.calls.names, self._call_parser, "--tool-call-parser")
        if not self.knows_calls:
            calls = f"{self.calls.names[0]} (the default, as the chat template shows no known format)"
        names = self.reasoning.names if self.reasoning else ("none",)
        reasoning = _described(names, self._reasoning_parser, "--reasoning-parser")
        return f"Tool call format: {calls}. Reasoning format: {reasoning}."

    def end_ids(self, stated: Iterable[object], tokenizer: Tokenizer) -> list[object]:
        """Corrects the end tokens that a model's files state, by those that its format calls for."""
        ends = [*stated, *map(tokenizer.added_id, self.calls.stops)]
        return [end for end in ends if not (self.is_harmony and end == tokenizer.added_id(harmony.END))]

    def effort(self, asked: str) -> str:
        return harmony.NEAREST_EFFORTS.get(asked, asked) if self.is_harmony else asked


def _described(names: tuple[str, ...], setting: str, flag: str) -> str:
    return f"{setting} (from {flag})" if setting in names else f"{names[0]} (from the chat template)"
