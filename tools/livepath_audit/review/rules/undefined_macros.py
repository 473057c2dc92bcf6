"""Part of `unreachable-statement`: new C or C++ code under a macro that no build of the tree defines.

A compiler, a system header or a developer's own command line may define a macro too. So a macro counts only
if the base never tested it, no file does anything but test it, and its name is not one of theirs.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.errors import SourceError
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, Span
from livepath_audit.syntax.registry import CPP, language_of

_TESTS_ONE = re.compile(r"\s*#\s*if(?:def\s+|\s+(?:defined\b[\s(]*)?)([A-Z]\w*_\w+)[\s)]*(?:/[/*].*)?")
_CONDITIONAL = re.compile(r"(?m)^[ \t]*#[ \t]*(?:if|el|endif).*")
_INCLUDED = re.compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*[<\"]([A-Za-z]+)")
_DEFINED_ELSEWHERE = re.compile(
    r"(HAVE|HAS|CONFIG|TARGET|SO|IP|IPV6|TCP|AF|O|F|S|MAP|MADV|MSG|SOCK|SIG|SA|CLOCK|SYS|PR|AT|RLIMIT|RTLD|FLT"
    r"|POSIX|PTHREAD|WIN\w*|ANDROID|ARDUINO|ESP|Q|QT|GL|VK|SSL|CUDA\w*|HIP|USE_ROCM|Py|PY|FUZZING)(_\w*)?"
    r"|\w*(DEBUG|TRACE|VERBOSE|PROFIL|SANITIZER|COVERAGE|DOXYGEN|_EXPORTS|_VERSION|_MAX|_MIN|_H\b)\w*"
)


def hits(change: Change) -> Iterator[Hit]:
    files = [each for each in change.files if language_of(each.path) is CPP and change.is_own(each.path)]
    tests = [(file, *test) for file in files if file.new for test in _own_macros(file)]
    known = _named_elsewhere(change, {name for _, _, name in tests}) if tests else set()
    for file, line, name in tests:
        if name not in known:
            problem = f"the code under `{name}` is never compiled: nothing in the tree defines that macro"
            yield Hit(
                file.path,
                line,
                problem,
                "Define it in the build, or delete the code",
                "",
                [Span(file.path, line, line)],
            )


def _own_macros(file: File) -> Iterator[tuple[int, str]]:
    """The line and name of each test of one macro that looks like the project's own."""
    libraries = tuple(name.upper() + "_" for name in _INCLUDED.findall(file.new_text))
    for line, text in enumerate(file.new_text.split("\n"), 1):
        test = _TESTS_ONE.fullmatch(text)
        if test and not (_DEFINED_ELSEWHERE.fullmatch(test[1]) or test[1].startswith(libraries)):
            yield line, test[1]


def _named_elsewhere(change: Change, names: set[str]) -> set[str]:
    """Those that the base has, or that a changed file has outside a conditional directive."""
    find = re.compile(rf"(?:\b|(?<=[-/]D))(?:{'|'.join(sorted(names))})\b").findall
    found: set[str] = set()
    for file in change.files:
        found.update(find(file.old_text), find(_CONDITIONAL.sub("", file.new_text)))
    changed = {file.path for file in change.files}
    for path in (each for each in (*change.project.files, *change.project.ci_files()) if each not in changed):
        if found == names:
            break
        with suppress(SourceError):
            found.update(find(change.project.read_text(path)))
    return found
