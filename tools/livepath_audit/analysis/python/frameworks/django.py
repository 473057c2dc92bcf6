"""Django, which finds the modules of an application by their names."""

import re

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff, loading
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words

_STARTS = words(
    "django.setup django.core.management.execute_from_command_line django.core.wsgi.get_wsgi_application "
    "django.core.asgi.get_asgi_application"
)
_FOUND_BY_NAME = re.compile(
    r".*\.(apps|admin|models(\.\w+)*|(migrations|templatetags)\.\w+|management\.commands\.[^_]\w*)"
)


class Django(Framework):
    library = Library(
        loaders=frozenset(name.rpartition(".")[2] for name in _STARTS),
        certain_hooks=words("dispatch"),
        renderers=words("render render_to_string get_template"),
    )

    def function(self, dotted: str) -> Handler | None:
        return _start if dotted in _STARTS else None


def _start(site: Site) -> Values:
    loading.discover(_FOUND_BY_NAME, site, "Django finds it by its name")
    return handoff.leave(site, trusted=False)
