"""The languages that the audit reads."""

from livepath_audit.analysis import cpp, python, rust
from livepath_audit.analysis.seam import Language

# In link order. Python comes last, because it calls what the others export.
LANGUAGES: tuple[Language, ...] = (cpp, rust, python)

_BY_SUFFIX = {suffix: language for language in LANGUAGES for suffix in language.SUFFIXES}


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(path[path.rfind(".") :].lower())
