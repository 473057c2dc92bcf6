"""Django, which finds the modules of an application by their names."""

import re

from livepath_audit.analysis.python.engine.partition import Values, rule
from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow import handoff, loading
from livepath_audit.analysis.python.flow.state import Flow, Handler, Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words
from livepath_audit.analysis.python.modules import Module

_STARTS = words(
    "django.setup django.core.management.execute_from_command_line django.core.wsgi.get_wsgi_application "
    "django.core.asgi.get_asgi_application"
)
_SETTINGS = re.compile(r"(.*\.)?settings(\.\w+)?")
_FOUND_BY_NAME = re.compile(
    r".*\.(apps|admin|models(\.\w+)*|(migrations|templatetags)\.\w+|management\.commands\.[^_]\w*)"
)


class Django(Framework):
    library = Library(
        loaders=frozenset(name.rpartition(".")[2] for name in _STARTS),
        plugin_methods=words(
            "authenticate get_user has_perm process_view process_exception process_template_response "
            "db_for_read db_for_write allow_relation allow_migrate to_python to_url"
        ),
        certain_hooks=words("dispatch"),
        renderers=words("render render_to_string get_template"),
    )

    def function(self, dotted: str) -> Handler | None:
        return _start if dotted in _STARTS else None


def _start(site: Site) -> Values:
    loading.discover(_FOUND_BY_NAME, site, "Django finds it by its name")
    for module in loading.discover(_SETTINGS, site, "Django may take its settings from it"):
        _read_settings(site.flow, module)
    return handoff.leave(site, trusted=False)


@rule
def _read_settings(flow: Flow, module: Module) -> None:
    """A setting may be a function, which Django or another package then calls."""
    for name in filter(str.isupper, flow.unit.bindings):
        flow.escape(globals_.value_of(flow, module, name))
