"""The server's socket. It is bound before the model loads, so that a taken port fails at once."""

import errno
import ipaddress
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from livepath.config import ServerSettings
from livepath.errors import SettingsError

_log = logging.getLogger(__name__)


def bind(settings: ServerSettings) -> socket.socket:
    with _explaining(settings):
        addresses = socket.getaddrinfo(
            settings.host, settings.port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP
        )
        family, kind, protocol, _, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


def listen(listener: socket.socket, settings: ServerSettings) -> str:
    """Starts accepting connections, and returns the server's URL."""
    with _explaining(settings):
        listener.listen(2048)
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback:
        _log.warning("The server has no authentication, and %s is open to other machines.", host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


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
