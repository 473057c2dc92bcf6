"""attrs, in its classic and its modern spelling."""

from livepath_audit.analysis.python.flow import externals
from livepath_audit.analysis.python.flow.state import Handler
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Attrs(Framework):
    library = Library(
        transparent=words("define frozen mutable attrs"),
        record_decorators=words("define frozen mutable attrs s"),
        returns_first=words("attr.evolve attrs.evolve"),
    )

    def function(self, dotted: str) -> Handler | None:
        if dotted == "attr.s":
            return externals.transparent
        return externals.field if dotted in ("attr.ib", "attr.field", "attrs.field") else None
