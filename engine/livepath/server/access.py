"""Who may talk to the server: which host names, which web pages, and which keys."""

import hashlib
import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from livepath.config import ServerSettings
from livepath.server.errors import HttpError
from livepath.server.listener import is_loopback
from livepath.server.reply import error_response, page_response

# Names that no stranger's DNS server can answer for. Containers reach their host by the second.
_LOCAL_NAMES = ("localhost", "host.docker.internal")
_CALLER = "livepath.caller"


def caller_of(scope: Scope) -> int:
    """Which of the server's keys a request has, counting from 0. With no keys, everyone is caller 0."""
    return int(scope.get(_CALLER, 0))


class Access:
    """Middleware that checks the host, the origin and then the key, so a page can read why its key failed."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._origins = [origin.lower().removesuffix("/") for origin in settings.allowed_origins]
        self._hosts = {_name_of(host) for host in (*_LOCAL_NAMES, settings.host, *settings.allowed_hosts)}
        is_private = is_loopback(settings.host)
        self._checks_host = (is_private or bool(settings.allowed_hosts)) and "*" not in self._hosts
        self._app = _KeyCheck(app, settings) if settings.api_key else app
        if self._origins:
            self._app = CORSMiddleware(
                self._app,
                self._origins,
                allow_methods=["*"],
                allow_headers=["*"],
                expose_headers=["Retry-After"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (error_response(scope["path"], refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> HttpError | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if self._checks_host and not self._is_our_name(_name_of(host)):
            message = f"The host name {host!r:.100} is not this server's. Add it with --allowed-hosts."
            return HttpError(403, message, code="host_not_allowed")
        if origin is not None and not self._is_welcome(origin.lower(), host):
            message = f"Pages from {origin!r:.100} may not use this server. Add them with --allowed-origins."
            return HttpError(403, message, code="origin_not_allowed")
        return None

    def _is_our_name(self, name: str) -> bool:
        """A page can reach loopback by rebinding its own name, but never an address."""
        if not name or name in self._hosts or name.endswith(".localhost"):
            return True
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return False
        return True

    def _is_welcome(self, origin: str, host: str) -> bool:
        return "*" in self._origins or origin in (*self._origins, f"http://{host}", f"https://{host}")


class _KeyCheck:
    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        # Digests all have one length, so comparing them does not give a key's away.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in settings.api_key]
        self._open_paths = ("/health", "/metrics") if settings.public_metrics else ("/health",)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._open_paths:
            await self._app(scope, receive, send)
            return
        if (caller := self._caller(Headers(scope=scope))) is not None:
            scope[_CALLER] = caller
            await self._app(scope, receive, send)
            return
        message = (
            "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`."
        )
        response = error_response(scope["path"], HttpError(401, message, code="invalid_api_key"))
        if scope["path"] == "/" and "text/html" in Headers(scope=scope).get("accept", ""):
            response = page_response(401)  # it holds nothing of this server's, and asks for the key
        await response(scope, receive, send)

    def _caller(self, headers: Headers) -> int | None:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = [headers.get("x-api-key", ""), bearer.strip() if scheme.lower() == "bearer" else ""]
        digests = [hashlib.sha256(key.encode("latin-1")).digest() for key in offered]
        matches = [
            caller
            for given in digests
            for caller, known in enumerate(self._digests)
            if hmac.compare_digest(given, known)
        ]
        return matches[0] if matches else None


def _name_of(host: str) -> str:
    return re.sub(r":\d*$", "", host).strip("[]").removesuffix(".").lower()
