"""The options that clap's builder declares, as `Arg::new("id").long("flag")` or `arg!(--flag <VALUE>)`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_DECLARATION = re.compile(r'\bArg::(?:new|with_name)\(\s*"([^"]+)"|\barg!\(([^)\n]*?)--"?([\w-]+)')
_LONGEST = 4000
_NOT_OPTIONAL = re.compile(r"\.(?:required\(\s*true|required_unless|default_value|action\([\w:]*SetFalse)")


class Option(NamedTuple):
    flag: str
    # Whether it has no value unless the user gives the flag.
    is_absent: bool


def declared_options(sources: Iterable[str]) -> dict[str, Option | None]:
    """By id. None stands for a positional argument, and for an id that is declared in several ways."""
    found: dict[str, Option | None] = {}
    for source in (each for each in sources if "Arg::" in each or "arg!" in each):
        matches = list(_DECLARATION.finditer(source))
        for match, end in zip(matches, [*(each.start() for each in matches[1:]), len(source)], strict=False):
            chain = source[match.end() : min(end, match.end() + _LONGEST)]
            long = re.search(r'\.long\(\s*"(?:--)?([^"]+)"', chain)
            short = re.search(r"""\.short\(\s*['"](.)""", chain)
            name = match[3] or (long[1] if long else "")
            flag = f"--{name}" if name else f"-{short[1]}" if short else ""
            option = Option(flag, not _NOT_OPTIONAL.search(chain)) if flag else None
            identifier = match[1] or match[3]
            found[identifier] = option if found.get(identifier, option) == option else None
    return found
