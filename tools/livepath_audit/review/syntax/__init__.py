"""Source files as one tree for all three languages."""

from livepath_audit.errors import SourceError
from livepath_audit.syntax.registry import language_of
from livepath_audit.syntax.tree import Source


def read_source(path: str, data: bytes, in_tests: bool) -> Source:
    """Raises SourceError if the file cannot be parsed."""
    language = language_of(path)
    assert language is not None
    file = language.file_type(path, data)
    try:
        return Source(path, language.name, file.text, file.functions(in_tests))
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
