"""The chat page, put together from the files in `page_files/` as one document that may load nothing else.

It uses the standard library alone, so the page can be shown while the model loads.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files

_SCRIPTS = ("dom.js", "markdown.js", "storage.js", "images.js", "client.js", "turn.js", "chat.js")


@cache
def chat_page() -> tuple[str, dict[str, str]]:
    """The document, and the headers that go with it."""
    style, script = _read("style.css"), "".join(map(_read, _SCRIPTS))
    document = _read("index.html").replace("<style></style>", f"<style>{style}</style>")
    document = document.replace("<script></script>", f'<script type="module">{script}</script>')
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return document, {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": policy,
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
    }


def _read(name: str) -> str:
    return files("livepath.server").joinpath("page_files", name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
