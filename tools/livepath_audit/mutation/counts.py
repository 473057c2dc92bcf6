"""How many tests ran and which failed, from what the runners print or from JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from livepath_audit.mutation import script_counts
from livepath_audit.mutation.model import Counts

_COLOUR = re.compile(r"\x1b[\[(][0-9;]*[A-Za-z]")
_NOT_BUILT = (
    r"^\S+:\d+:\d+: (fatal )?error: ",
    r"undefined reference to |^collect2: error|linker command failed",
    r"^error(\[E\d+\]:|: could not compile|: aborting due to)",  # rustc
    r"^[!_]+ (Interrupted: \d+ errors? during collection|ERROR collecting )",  # pytest
    r"^(ImportError|ModuleNotFoundError)\b",
    r"^ERROR: \S+ \(unittest\.loader\._FailedTest",
    *script_counts.NOT_BUILT,
)
_FAILING = (
    r"^(?:FAILED|ERROR) (\S+\.\w+(?:::[^\s\[]+(?:\[.*?\])?)?)(?: - .*)?$",  # pytest
    r"^(?:FAIL|ERROR): \w+ \((\S+)\)",  # unittest
    r'^File ".*", line \S+, in (\S+)\nFailed example',  # Python's doctest
    r"^\s+\d+ - (.+?) \((?!Skipped|Disabled)[^()]*\)",  # ctest
    r"^test (.+?)(?: - should panic)? \.\.\. FAILED$",  # cargo
    r"^(\S+) --- FAILED$",  # cargo --quiet
    r"^\[  FAILED  \] (\S+\.[^\s,]+)",  # GoogleTest
    r"^TEST CASE:\s+(.+)\n(?:(?!={20}).*\n)*?.*ERROR",  # doctest
    *script_counts.FAILING,
)


def plain(output: str) -> str:
    """The output without colour codes and carriage returns."""
    return _COLOUR.sub("", output).replace("\r\n", "\n")


def failed_to_build(output: str) -> bool:
    """Whether the output shows a compile, link, import or collection error."""
    return any(re.search(pattern, output, re.MULTILINE) for pattern in _NOT_BUILT)


def failing_tests(output: str) -> list[str]:
    names = {name for pattern in _FAILING for name in re.findall(pattern, output, re.MULTILINE)}
    return sorted(names.union(script_counts.failing_in_mocha(output)))


def read_counts(output: str) -> Counts | None:
    """The tests that the output reports, or None if no known runner wrote it.

    ctest's summary already covers the programs that it ran, so it is used alone.
    """
    readers = (
        _pytest,
        _unittest,
        _python_doctest,
        _cargo,
        _doctest,
        _googletest,
        _catch2,
        *script_counts.READERS,
    )
    found = [each] if (each := _ctest(output)) else [each for reader in readers if (each := reader(output))]
    if total := _summed([[each.passed, each.failed, each.skipped] for each in found]):
        rows = _numbers(r"^(?:\[doctest\] )?assertions: +(\d+)|^All tests passed \((\d+) assertions?", output)
        total.assertions = sum(map(sum, rows)) if rows else None
    return total


def read_junit(files: Iterable[Path]) -> tuple[Counts | None, list[str]]:
    counts, failing = None, []
    for file in files:
        try:
            report = ElementTree.parse(file).getroot()
        except (ElementTree.ParseError, OSError, ValueError):
            continue
        if report.tag not in ("testsuite", "testsuites"):
            continue
        counts = counts or Counts()
        for case in report.iter("testcase"):
            if case.find("failure") is not None or case.find("error") is not None:
                counts.failed += 1
                failing.append("::".join(filter(None, [case.get("classname"), case.get("name")])))
            elif case.find("skipped") is not None or case.get("status") in ("notrun", "disabled"):
                counts.skipped += 1
            else:
                counts.passed += 1
    return counts, sorted(failing)


def _numbers(pattern: str, output: str) -> list[list[int]]:
    return [
        [int(group or 0) for group in found.groups()] for found in re.finditer(pattern, output, re.MULTILINE)
    ]


def _summed(rows: list[list[int]]) -> Counts | None:
    return Counts(*map(sum, zip(*rows, strict=True))) if rows else None


def _words(summaries: Iterable[str]) -> Counter[str]:
    """`2 passed, 1 error` and `failures=2` as counts by singular word."""
    words: Counter[str] = Counter()
    for summary in summaries:
        pairs = re.findall(r"(\d+) ([a-z]+)", summary) + [
            (n, w) for w, n in re.findall(r"([a-z ]+)=(\d+)", summary)
        ]
        for number, word in pairs:
            words[word.strip().removesuffix("s")] += int(number)
    return words


def _pytest(output: str) -> Counts | None:
    summary = r"^(?:=+ )?((?:\d+ [a-z ]+, )*\d+ [a-z ]+|no tests ran) in [\d.]+s(?: \([\d:]+\))?(?: =+)?$"
    summaries = [each for each in re.findall(summary, output, re.MULTILINE) if not each.endswith("run")]
    if summaries:
        words = _words(summaries)
        return Counts(
            words["passed"] + words["xpassed"],
            words["failed"] + words["error"],
            words["skipped"] + words["xfailed"],
        )
    # With -qq there is only the row of dots.
    marks = Counter("".join(re.findall(r"^([.FEsxX]+) +\[ *\d+%\]$", output, re.MULTILINE)))
    return (
        Counts(marks["."] + marks["X"], marks["F"] + marks["E"], marks["s"] + marks["x"]) if marks else None
    )


def _unittest(output: str) -> Counts | None:
    rows = []
    for ran, verdict in re.findall(r"^Ran (\d+) tests? in .*\n\n(.*)", output, re.MULTILINE):
        words = _words([verdict])
        failed, skipped = words["failure"] + words["error"], words["skipped"] + words["expected failure"]
        rows.append([max(0, int(ran) - failed - skipped), failed, skipped])
    return _summed(rows)


def _python_doctest(output: str) -> Counts | None:
    verbose = _numbers(r"^\d+ tests? in \d+ items?\.\n(\d+) passed(?: and (\d+) failed)?\.$", output)
    quiet = [[total - failed, failed] for failed, total in _numbers(r"^ +(\d+) of +(\d+) in \S+$", output)]
    return _summed(verbose or quiet)


def _cargo(output: str) -> Counts | None:
    libtest = _numbers(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored", output)
    nextest = _words(re.findall(r"^ +Summary \[.*\] \S+ tests? run: (.*)", output, re.MULTILINE))
    return Counts(nextest["passed"], nextest["failed"], nextest["skipped"]) if nextest else _summed(libtest)


def _ctest(output: str) -> Counts | None:
    if "No tests were found!!!" in output or "No test configuration file found" in output:
        return Counts()
    totals = _summed(_numbers(r"^\d+% tests passed(?:, (\d+) tests? failed)? out of (\d+)", output))
    if totals is None:
        return None
    failed, total = totals.passed, totals.failed
    skipped = len(re.findall(r"^\s+\d+ - .* \(Skipped\)", output, re.MULTILINE))
    return Counts(total - failed - skipped, failed, skipped)


def _doctest(output: str) -> Counts | None:
    return _summed(
        _numbers(
            r"^\[doctest\] test cases: +\d+ \| +(\d+) passed \| +(\d+) failed \|(?: +(\d+) skipped)?", output
        )
    )


def _googletest(output: str) -> Counts | None:
    totals = [
        _numbers(rf"^\[  {word} *\] (\d+) tests?[.,]", output) for word in ("PASSED", "FAILED", "SKIPPED")
    ]
    return Counts(*(sum(row[0] for row in rows) for rows in totals)) if any(totals) else None


def _catch2(output: str) -> Counts | None:
    words = _words(re.findall(r"^test cases: +\d+ \|(.*)", output, re.MULTILINE))
    words["passed"] += sum(
        row[0] for row in _numbers(r"^All tests passed \(.* in (\d+) test cases?\)", output)
    )
    ran = words.total() or re.search(r"^No tests ran$", output, re.MULTILINE)
    return Counts(words["passed"], words["failed"], words["skipped"]) if ran else None
