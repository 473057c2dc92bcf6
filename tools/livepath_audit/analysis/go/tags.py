"""Build tags as settings. Any platform may be the target, so only a project's own tags decide anything."""

import re
from contextlib import suppress

from livepath_audit.analysis.facts import UNKNOWN, Term
from livepath_audit.analysis.native import terms
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests import is_launcher
from livepath_audit.project.tree import Project
from livepath_audit.syntax.go.platforms import PROCESSORS, SYSTEMS

_OF_PLATFORMS = re.compile(rf"{SYSTEMS}|{PROCESSORS}|unix|cgo|gc|gccgo|tinygo|go1\.\d+|goexperiment\.\w+")


def built_with(project: Project) -> set[str]:
    """The tags that the project's own builds turn on."""
    tags = set()
    for path in [*filter(is_launcher, project.files), *project.ci_files()]:
        with suppress(SourceError):
            lines = () if path.endswith((".md", ".rst")) else project.read_text(path).split("\n")
            for line in (
                each
                for each in lines
                if re.search(r"(?i)tags\b", each) and not re.search("test|vet|lint", each)
            ):
                tags.update(re.findall(r"\w+", re.split(r"(?i)tags\b", line)[-1]))
    return tags


def condition_of(constraint: str, built: set[str]) -> Term:
    tokens = re.findall(r"[\w.]+|&&|\|\||[!()]", constraint)[:200][::-1]

    def operand() -> Term:
        token = tokens.pop() if tokens else ""
        if token == "!":
            return terms.negate(operand())
        if token == "(":
            inner = joined("||")
            tokens[-1:] = []
            return inner
        return (
            UNKNOWN if not token or token in built or _OF_PLATFORMS.fullmatch(token) else terms.given(token)
        )

    def joined(sign: str) -> Term:
        operands = [joined("&&") if sign == "||" else operand()]
        while tokens[-1:] == [sign]:
            tokens.pop()
            operands.append(joined("&&") if sign == "||" else operand())
        return (
            operands[0] if len(operands) == 1 else (terms.any_of if sign == "||" else terms.all_of)(*operands)
        )

    return joined("||") if tokens else terms.TRUE
