"""Celery. A task is a function that an unknown library decorates, so only finding its module needs more."""

import re

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import loading
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.state import Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Celery(Framework):
    library = Library(loaders=words("autodiscover_tasks"))

    def method(self, name: str, site: Site) -> Values:
        if name in self.library.loaders and site.call:
            given = [
                *site.call.arguments[1:2],
                *(r for key, r in site.call.keywords if key == "related_name"),
            ]
            names = patterns(site.frame, given[0]) if given else ["tasks"]
            wanted = re.compile(rf"(.*\.)?({'|'.join(map(re.escape, names))})")
            loading.discover(wanted, site, "Celery finds it by its name")
        return None
