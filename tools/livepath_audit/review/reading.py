"""Gets the trees that the rules read from a file's language."""

from livepath_audit.errors import SourceError
from livepath_audit.syntax.registry import language_of
from livepath_audit.syntax.tree import MODULE, Function, Node, Source


def read_source(path: str, data: bytes, in_tests: bool) -> Source:
    """Raises SourceError if the file cannot be parsed."""
    language = language_of(path)
    assert language is not None
    file = language.file_type(path, data)
    try:
        functions = file.functions(in_tests)
    except RecursionError as error:
        raise SourceError("nested too deeply") from error
    # A language that gives no trees is still reviewed by the rules that need only the call graph.
    module = Function(MODULE, 1, 1, len(file.lines), Node("block", "", 1), is_test_code=in_tests)
    return Source(path, language.name, file.IDIOMS, file.text, functions or [module])
