"""tqdm, whose bars yield the elements of what they wrap."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Tqdm(Framework):
    library = Library(
        returns_first=words("tqdm.tqdm tqdm.auto.tqdm"),
    )
