"""What the test runners of JavaScript and Go print: how many tests ran, and which failed."""

import re
from collections import Counter

from livepath_audit.mutation.model import Counts

NOT_BUILT = (
    r"\[(?:build|setup) failed\]|^\S+\.go:\d+:\d+: ",
    r"Test suite failed to run|Failed Suites \d|\berror TS\d+:|Exception during run:",
    r"^(?:# )?\W*(?:SyntaxError\b|Error(?: \[ERR_MODULE_NOT_FOUND\])?: Cannot find (?:module|package))",
    r"^# (?:TypeError|ReferenceError): ",  # node:test shows so what a file threw outside its tests.
)
FAILING = (
    r'--- FAIL: ([^\s"\\]+)',  # go test
    r"^ *not ok \d+ - (?!.*# TODO)(.+)$",  # node:test
    r"^ *✖ (.+) \([\d.]+ms\)$",
    r"^ FAIL +(\S.* > .+)$",  # Vitest
    r"^  ● (?!Test suite failed|Console|Validation|Deprecation|process\.exit|Cannot log)(.+)$",  # Jest
    r"^  \d+\) (.+ \u203a .+?)[ ─]*$",  # Playwright
)
# What a test prints may lack its last line break, so a result need not start a line.
_GO_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)")
_GO_PACKAGE_END = re.compile(r"(?m)^(?:ok  |FAIL)\t.*")
_FINDS_NONE = re.compile(r"^(?:Error: )?No test(?:s| files) found", re.MULTILINE)


def _tally(summaries: list[str]) -> Counter[str]:
    words: Counter[str] = Counter()
    for number, word in re.findall(r"(\d+) ([a-z]+)", " ".join(summaries)):
        words[word] += int(number)
    return words


def go_test(output: str) -> Counts | None:
    """A test with subtests counts as those. A package may fail with no test, as when one exits."""
    tally: Counter[str] = Counter()
    for own in map(_GO_RESULT.findall, _GO_PACKAGE_END.split(output)):
        inside = {(outcome, name[: e.start()]) for outcome, name in own for e in re.finditer("/", name)}
        parents = {name for _, name in inside}
        # A test may fail by itself while its subtests pass.
        tally.update(o for o, name in own if name not in parents or (o == "FAIL" and (o, name) not in inside))
    results = tally.total()
    if "[build failed]" in output and not tally["FAIL"]:
        return None
    has_died = re.search(r"(?m)^FAIL\t\S+\t[\d.]+s$", output)
    is_empty = re.search(r"\[no test files\]|\[no tests to run\]", output)
    # Without -v, a package that passes names no test.
    is_quiet = not results and re.search(r"(?m)^ok  \t(?!.*no tests to run)", output)
    if is_quiet or not (results or has_died or is_empty):
        return None
    return Counts(tally["PASS"], tally["FAIL"] or int(bool(has_died)), tally["SKIP"])


def node_test(output: str) -> Counts | None:
    rows = re.findall(r"(?m)^[#\u2139] (pass|fail|cancelled|skipped|todo) (\d+)$", output)
    words = _tally([f"{number} {word}" for word, number in rows])
    return (
        Counts(words["pass"], words["fail"] + words["cancelled"], words["skipped"] + words["todo"])
        if rows
        else None
    )


def vitest_or_jest(output: str) -> Counts | None:
    # A monorepo's runner puts the package's name before each line.
    summaries = re.findall(
        r"(?m)^(?:\S+: )?(?:Tests: +(.*\d+ total)| +Tests  (\d.*\(\d+\)|no tests))$", output
    )
    words = _tally([" ".join(each) for each in summaries])
    counts = Counts(words["passed"], words["failed"], words["skipped"] + words["todo"])
    return counts if summaries or _FINDS_NONE.search(output) else None


def mocha_or_playwright(output: str) -> Counts | None:
    rows = re.findall(
        r"(?m)^  (\d+ (?:passing|failing|pending|passed|failed|skipped|flaky))(?: \([\d.]+\w+\))?$", output
    )
    words = _tally(rows)
    passed, failed = words["passing"] + words["passed"] + words["flaky"], words["failing"] + words["failed"]
    return Counts(passed, failed, words["pending"] + words["skipped"]) if rows else None


def failing_in_mocha(output: str) -> list[str]:
    """Mocha lists each failure under its suites, one on each line."""
    listing = re.split(r"(?m)^  \d+ failing$", output, maxsplit=1)[1:]
    titles = re.findall(r"(?m)^  \d+\) ((?:.+\n){0,10}?.*):$", "".join(listing))
    return [" ".join(each.split()) for each in titles]


READERS = (go_test, node_test, vitest_or_jest, mocha_or_playwright)
