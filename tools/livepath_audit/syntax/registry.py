"""The languages that the audit reads, and the one table of their file suffixes."""

from dataclasses import dataclass
from importlib import import_module

from livepath_audit.syntax.model import Files, ParsedFile, TextFile


@dataclass(frozen=True)
class Language:
    """A row of the table. Its modules are imported on first use, because loading a parser takes time."""

    # The `language` of its symbols in reports.
    name: str
    # The module whose `File` is its subclass of ParsedFile.
    syntax: str
    # The module that turns its files into facts for the solver.
    analysis: str
    # In lower case.
    suffixes: tuple[str, ...]
    # Stubs and fragments, which anchors and mutations can name but which reachability leaves out.
    fragment_suffixes: tuple[str, ...] = ()
    # Those of `suffixes` whose files declare what other files define.
    header_suffixes: tuple[str, ...] = ()

    @property
    def file_type(self) -> type[ParsedFile]:
        file_type: type[ParsedFile] = import_module(self.syntax).File
        return file_type


CPP_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inl", ".ipp", ".tpp", ".tcc")
CPP = Language(
    "cpp",
    "livepath_audit.syntax.cpp",
    "livepath_audit.analysis.cpp",
    (".c", ".cc", ".cpp", ".cxx", ".c++", ".cu", ".hip", *CPP_HEADERS),
    (".inc",),
    CPP_HEADERS,
)
RUST = Language("rust", "livepath_audit.syntax.rust", "livepath_audit.analysis.rust", (".rs",))
# TypeScript, and the components of Vue, Svelte and Astro, import JavaScript and are linked with it.
JAVASCRIPT = Language(
    "javascript",
    "livepath_audit.syntax.javascript",
    "livepath_audit.analysis.javascript",
    (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".vue", ".svelte", ".astro"),
)
GO = Language("go", "livepath_audit.syntax.go", "livepath_audit.analysis.go", (".go",))
PYTHON = Language(
    "python",
    "livepath_audit.syntax.python",
    "livepath_audit.analysis.python.parsing",
    (".py", ".pyw"),
    (".pyi",),
)

# In link order. Python comes last, because it calls what the others export.
LANGUAGES = [CPP, RUST, JAVASCRIPT, GO, PYTHON]


def language_of(path: str, *, fragments: bool = False) -> Language | None:
    """The language of a file, by its suffix. Stubs and fragments have one only if `fragments` is set."""
    suffix = path[path.rfind(".") :].lower()
    for language in LANGUAGES:
        if suffix in language.suffixes or (fragments and suffix in language.fragment_suffixes):
            return language
    return None


def parse_file(path: str, data: bytes, project: Files | None = None) -> ParsedFile | None:
    """The file as its language reads it, or None if the audit does not read that language."""
    language = language_of(path, fragments=True)
    return language.file_type(path, data, project) if language else None


def open_file(path: str, data: bytes, project: Files | None = None) -> TextFile:
    """A ParsedFile if the audit reads the file's language, and otherwise only its text."""
    return parse_file(path, data, project) or TextFile(path, data)
