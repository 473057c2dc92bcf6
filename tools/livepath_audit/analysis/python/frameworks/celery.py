"""Celery. A task that is registered counts as called, because a schedule or another service may send it."""

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff, loading
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, framework_base, words


class Celery(Framework):
    library = Library(
        calling_packages=words("celery huey dramatiq"),
        registering=words("task periodic_task"),
        bases=(
            framework_base(
                r"celery\..*Task",
                "run before_start after_return on_(success|failure|retry)",
                is_complete=False,
            ),
        ),
        loaders=words("autodiscover_tasks Celery"),
    )
    conventions = (
        Convention("celery", r"(celery|celery_?app|worker)\.py", imports=r"celery\.Celery"),
        Convention("celery", r"celeryconfig\.py", is_program=False),
    )

    def function(self, dotted: str) -> Handler | None:
        return _application if dotted == "celery.Celery" else None

    def method(self, name: str, site: Site) -> Values:
        if name == "autodiscover_tasks" and site.call:
            given = [
                *site.call.arguments[1:2],
                *(r for key, r in site.call.keywords if key == "related_name"),
            ]
            names = patterns(site.frame, given[0]) if given else ["tasks"]
            for each in names:
                loading.import_matching(f"*.{each}", site, doubt="")
        return None


def _application(site: Site) -> Values:
    """A worker imports the modules that `include` lists."""
    code = site.frame.code
    for key, register in site.call.keywords if site.call else ():
        while type(listed := code.ops[register]) is ir.Take:
            register = listed.value
        for name in code.literals(listed.elements) if key == "include" and type(listed) is ir.Build else ():
            loading.import_matching(str(name), site)
    return handoff.leave(site, trusted=True, foreign=True)
