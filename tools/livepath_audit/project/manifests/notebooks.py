"""What Python code outside `.py` files takes from the project: notebooks, `python -c` and `bin` scripts."""

import json
import re
from collections.abc import Iterator

from livepath_audit.errors import SourceError
from livepath_audit.project.tables import list_at, value_at

# Such code is full of magics and shell quoting, so it is searched and not parsed.
_IMPORT = re.compile(r"(?m)(?:^|[;\"'])[ \t]*(?:from +(\w[\w.]*) +)?import +(\([^()]*\)|(?:\\\n|[\w., *])+)")


def code_of(notebook: str) -> str:
    """The code cells of a Jupyter notebook, as one text."""
    try:
        cells = list_at(json.loads(notebook), "cells")
    except (ValueError, RecursionError) as error:
        raise SourceError(f"invalid JSON: {error}") from error
    sources = (value_at(cell, "source") for cell in cells if value_at(cell, "cell_type") == "code")
    return "\n".join("".join(map(str, each)) for each in sources if isinstance(each, list | str))


def imported_names(code: str) -> Iterator[tuple[str, str]]:
    """Each module that the code imports, with "" and with each dotted name that it uses there."""
    code = re.sub(r"(?m)^[ \t]*#.*", "", code)
    chains = sorted(set(re.findall(r"(?<![\w.])[^\W\d]\w*(?:\.\w+)*", _IMPORT.sub("", code))))
    for source, listed in _IMPORT.findall(code):
        for name, alias in re.findall(r"([\w.]+|\*)(?: +as +(\w+))?", re.sub("#.*", "", listed)):
            yield source or name, ""
            bound = alias or name
            for chain in chains:
                if name == "*":
                    yield source, chain
                elif f"{chain}.".startswith(f"{bound}."):
                    rest = chain.removeprefix(bound)
                    yield (source, name + rest) if source else (name, rest[1:])
