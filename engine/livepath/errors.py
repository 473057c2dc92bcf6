"""The failures that are explained to the user in one message, with no traceback."""


class LivepathError(Exception):
    pass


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


class GenerationError(LivepathError):
    """A valid request failed while it ran."""


class CaptureError(LivepathError):
    """A forward pass could not be recorded, so it computed nothing."""
