"""The settings of JavaScript's test runners, when they select less than they did."""

import re
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.analysis.javascript.modules import glob_pattern
from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.npm import Package, parse_json
from livepath_audit.project.roles import Role
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, Span
from livepath_audit.syntax.javascript.grammar import parse_code, string_of
from livepath_audit.syntax.javascript.names import key_of, member_key
from livepath_audit.syntax.native.nodes import Syntax, walk

_SETTINGS = re.compile(
    r"(?:^|/)(?:(?:vitest|vite|jest|playwright)\.config\.\w+|\.mocharc\.c?js(?:on)?|package\.json)$"
)
_LEAVES_OUT = ("exclude", "testPathIgnorePatterns", "testIgnore", "ignore")
_OF_A_RUNNER = {"test", "jest", "mocha", "projects"}
_RUNNER = re.compile(r"\b(?:vitest|jest|mocha|playwright test)\b|\s--test\b")
_NARROWING = re.compile(
    r"(?<!\S)(?:-[tg]|--(?:f?grep(?:-invert)?|testNamePattern|test-(?:name|skip)-pattern"
    r"|testPathIgnorePatterns|exclude|ignore))[ =]\S+|--(?:test-only|onlyChanged|onlyFailures)\b"
    r"|(?:\|\||;) *(?:true|exit 0|echo\b|:)"
)


def narrowed_runner(change: Change) -> Iterator[Hit]:
    added = {file.path for file in change.files if file.before is None}
    for file in (each for each in change.files if each.before and each.after and _SETTINGS.search(each.path)):
        tests = [p for p in change.project.files if p not in added and change.project.role(p) is Role.TEST]
        before = _left_out(file.path, file.old_text)
        for pattern, line in _left_out(file.path, file.new_text).items():
            if pattern not in before and any(map(_matcher(pattern).search, tests)):
                yield _hit(file, line, pattern, "leaves out tests that ran before")
        if file.path.endswith("package.json"):
            with suppress(SourceError):  # The analysis lists a manifest that it cannot read.
                yield from _script(file)


def _script(file: File) -> Iterator[Hit]:
    old, new = (Package("", parse_json(e)).scripts.get("test", "") for e in (file.old_text, file.new_text))
    line = file.new_text.count("\n", 0, max(0, file.new_text.find('"test"'))) + 1
    if _RUNNER.search(old) and re.fullmatch(r"true|:|exit 0|echo [^&|;]*", new):
        yield _hit(file, line, new, "replaces the test runner")
    for each in _NARROWING.findall(new) if _RUNNER.search(old) else ():
        if each not in old:
            yield _hit(
                file, line, each, "leaves out tests that ran before" if each[0] == "-" else "hides a failure"
            )


def _left_out(path: str, code: str) -> dict[str, int]:
    """The patterns of the files that a runner is told to pass over, each with its line."""
    root = parse_code(".js", f"({code})") if path.endswith("json") else parse_code(path, code)
    is_shared = re.search(r"(?:package|vite)\.", path)
    found = {}
    for string in walk(root, ("string",)):
        own, *outer = _keys_around(string) or [""]
        is_for_tests = not outer or outer[0] in _OF_A_RUNNER
        if own in _LEAVES_OUT and is_for_tests and (outer or not is_shared):
            found[string_of(string) or ""] = string.start_point[0] + 1
    return found


def _keys_around(value: Syntax) -> list[str]:
    """From the nearest outwards."""
    keys = []
    while parent := value.parent:
        if parent.type == "pair" and value != (key := member_key(parent)):
            keys.append(key_of(key) or "")
        value = parent
    return keys


def _matcher(pattern: str) -> re.Pattern[str]:
    """Jest's patterns are regular expressions, of which only the plain ones are understood."""
    glob = re.sub(r"^(?:<rootDir>)?\.?/|\\+|\$$", "", pattern).replace("/.*", "/**")
    return glob_pattern(glob if glob and glob.count("*") < 8 else "\0")


def _hit(file: File, line: int, what: str, effect: str) -> Hit:
    return Hit(file.path, line, f"`{what}` {effect}", "Restore it", what, [Span(file.path, line, line)])
