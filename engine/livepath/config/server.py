"""The settings of the HTTP server."""

from dataclasses import dataclass

from livepath.config.checks import check_range


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    served_model_name: tuple[str, ...] = ()
    max_request_bytes: int = 32 << 20

    def __post_init__(self) -> None:
        check_range("port", self.port, 0, 65535)
        check_range("max_request_bytes", self.max_request_bytes, 1, 1 << 40)
