"""AnyIO and Trio."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class AnyIo(Framework):
    library = Library(
        trusted_packages=words("anyio trio"),
        forwarding=words("start_soon run_sync"),
    )
