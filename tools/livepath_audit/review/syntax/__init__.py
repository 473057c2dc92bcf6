"""Source files as one tree for all three languages."""

from livepath_audit.analysis.registry import language_of
from livepath_audit.errors import SourceError
from livepath_audit.review.syntax import cpp, rust
from livepath_audit.syntax import python
from livepath_audit.syntax.tree import Source


def _read_python(path: str, data: bytes, in_tests: bool) -> Source:
    file = python.File(path, data)
    return Source(path, "python", file.text, file.functions(in_tests))


_READERS = {"python": _read_python, "cpp": cpp.read, "rust": rust.read}


def read_source(path: str, data: bytes, in_tests: bool) -> Source:
    """Raises SourceError if the file cannot be parsed."""
    language = language_of(path)
    assert language is not None
    try:
        return _READERS[language.NAME](path, data, in_tests)
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
