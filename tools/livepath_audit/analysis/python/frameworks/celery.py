"""Celery. A task that is registered counts as called, because a schedule or another service may send it."""

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import loading
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.state import Site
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
        loaders=words("autodiscover_tasks"),
    )
    conventions = (
        Convention("celery", r"(celery|celery_?app|worker)\.py", imports=r"celery\.Celery"),
        Convention("celery", r"celeryconfig\.py", is_program=False),
    )

    def method(self, name: str, site: Site) -> Values:
        if name in self.library.loaders and site.call:
            given = [
                *site.call.arguments[1:2],
                *(r for key, r in site.call.keywords if key == "related_name"),
            ]
            names = patterns(site.frame, given[0]) if given else ["tasks"]
            for each in names:
                loading.import_matching(f"*.{each}", site, doubt="")
        return None
