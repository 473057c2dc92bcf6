"""The server's socket. It is bound before the model loads, so that a taken port fails at once."""

import errno
import ipaddress
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from livepath.config import ServerSettings
from livepath.errors import SettingsError

_log = logging.getLogger(__name__)


def bind(settings: ServerSettings) -> socket.socket:
    with _explaining(settings):
        family, address = _resolve(settings.host, settings.port)
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


def listen(listener: socket.socket, settings: ServerSettings) -> str:
    """Starts accepting connections, and returns the server's URL."""
    with _explaining(settings):
        listener.listen(2048)
    host, port = listener.getsockname()[:2]
    if not (is_loopback(host) or settings.api_key):
        _log.warning(
            "The server has no authentication, and %s is open to other machines. Set --api-key.", host
        )
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(_resolve(host, 0)[1][0]).is_loopback


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[Any, ...]]:
    addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
    return family, address


@contextmanager
def _explaining(settings: ServerSettings) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            message = (
                f"Port {settings.port} is already in use on {settings.host}. Choose another with --port."
            )
        else:
            message = f"Cannot listen on --host {settings.host} --port {settings.port}: {error}"
        raise SettingsError(message) from error
