"""Source files as one tree for all three languages."""

from livepath_audit.analysis.registry import language_of
from livepath_audit.errors import SourceError
from livepath_audit.review.syntax import cpp, python, rust
from livepath_audit.syntax.tree import Source

_READERS = {"python": python.read, "cpp": cpp.read, "rust": rust.read}


def read_source(path: str, data: bytes, in_tests: bool) -> Source:
    """Raises SourceError if the file cannot be parsed."""
    language = language_of(path)
    assert language is not None
    try:
        return _READERS[language.NAME](path, data, in_tests)
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
