"""Jinja and Mako."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Jinja(Framework):
    library = Library(
        renderers=words("render render_async render_unicode get_template generate"),
    )
