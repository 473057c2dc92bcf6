"""The failures that are explained to the user in one message, with no traceback."""

from pathlib import Path


class LivepathError(Exception):
    """The base of every such failure."""


class SettingsError(LivepathError, ValueError):
    """A setting is invalid, or asks for something that this machine or model does not have."""


class ModelError(LivepathError):
    """The model cannot be found, read or run."""


class RequestError(LivepathError, ValueError):
    """A prompt or its sampling parameters are invalid. `param` names the field."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code


class ContextLengthError(RequestError):
    """A prompt leaves no room for an answer. If it was too long to tokenise, `tokens` is a lower bound."""

    def __init__(self, tokens: int, limit: int, param: str, size: str | None = None) -> None:
        super().__init__(
            f"This model's maximum context length is {limit} tokens, but the prompt has "
            f"{size or f'{tokens} tokens'}, which leaves no room for an answer. Shorten the prompt.",
            param,
            "context_length_exceeded",
        )
        self.tokens = tokens
        self.limit = limit


class GenerationError(LivepathError):
    """A valid request failed while it ran."""


class WeightFileError(GenerationError):
    """A file of weights could not be read in the middle of a request. The message holds its `path`."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


class GrammarError(GenerationError, RequestError):
    """A request's own schema or grammar failed while it ran, so sending it again will not help."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The output's grammar cannot go on: {reason:.300}", "structured_outputs")


class RankError(LivepathError):
    """One of a model's tensor-parallel ranks failed, or was lost. The model cannot run again."""


class Cancelled(LivepathError):
    """The caller cancelled a long job, such as a song."""


class CaptureError(LivepathError):
    """A forward pass could not be captured as a graph, so it computed nothing."""
