"""The chat page, put together from the files in `page_files/` as one document that may load nothing else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from starlette.responses import HTMLResponse


def page_response(status: int) -> HTMLResponse:
    document, policy = _assembled()
    headers = {
        "Content-Security-Policy": policy,
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    return HTMLResponse(document, status, headers)


@cache
def _assembled() -> tuple[str, str]:
    style, script = _read("style.css"), _read("markdown.js") + _read("chat.js")
    document = _read("index.html").replace("<style></style>", f"<style>{style}</style>")
    document = document.replace("<script></script>", f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return document, policy


def _read(name: str) -> str:
    return files("livepath.server").joinpath("page_files", name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
