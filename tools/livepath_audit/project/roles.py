"""Whether a file is production code, a test, or an example."""

import re
from enum import Enum


class Role(Enum):
    PRODUCTION = "production"
    TEST = "test"
    EXAMPLE = "example"
    # Benchmarks, doc scripts and build scripts: like examples, but free to use internals.
    SUPPORT = "support"


_FOLDERS = {
    **dict.fromkeys(("test", "tests", "unittests", "unit_tests", "testsuite", "__tests__"), Role.TEST),
    **dict.fromkeys(("example", "examples", "demo", "demos", "samples", "tutorials"), Role.EXAMPLE),
    **dict.fromkeys(("bench", "benches", "benchmark", "benchmarks", "doc", "docs", "fuzz"), Role.SUPPORT),
}
_TEST_FILE = re.compile(r"(test[_-].*|.*[_-](unit)?tests?|tests|conftest)\.\w+")
_TEST_FOLDER = re.compile(
    r"tests[_-].+|.+[_-]tests|e2e|(system|smoke|integration|functional|acceptance|load)tests?"
)
# Code that is shipped for tests to use: the project's own, and those of its users.
TEST_SUPPORT = re.compile(r"(?:^|/)(?:testing|test_?(?:utils?|helpers|support))(?:/|\.py$)")
_NATIVE_BENCHMARK = re.compile(r".*[_-](bench|benchmark|perftest)\.(c|cc|cpp|cxx|cu)")
_SCRIPT = r"\.(?:[cm]?[jt]sx?|vue|svelte)$"
_SCRIPT_TEST = re.compile(
    rf"(?:[._-](?:test|spec|cy|e2e|test-d)|(?:^|/)(?:test|setup-?tests?|(?:vitest|jest)[.-]setup)"
    rf"|(?:^|/)(?:__(?:test|mocks|fixtures)__|cypress|playwright|spec|fixtures)/.*){_SCRIPT}"
)
_SCRIPT_EXAMPLE = re.compile(rf"\.stor(?:y|ies){_SCRIPT}")
_SCRIPT_SUPPORT = re.compile(
    rf"(?:\.bench|(?:^|/)(?:\.[^/]+|gulpfile[.\w]*|(?:grunt|plop|jake|danger)file)){_SCRIPT}"
)
_BUILD_SCRIPTS = frozenset({"setup.py", "noxfile.py"})
_FOREIGN_FOLDER = re.compile(
    r"(?i)(?:^|/)(?:third[_-]?party|3rd[_-]?party|_?vendor(?:ed)?|testdata)/|[.-]min\.js$"
)
_GENERATED = re.compile(r"(?im)^\W*(?:@generated|.{0,60}\bgenerated\b.{0,100}\bdo not (?:edit|modify))")


def is_foreign(path: str, text: str) -> bool:
    """Whether a file is vendored or generated. Such code is not reviewed, and may well be unused."""
    return bool(_FOREIGN_FOLDER.search(path) or _GENERATED.search(text[:600]))


def vendor_folder(path: str) -> str:
    """The folder of vendored code that holds a file, with its final slash, or ""."""
    found = _FOREIGN_FOLDER.search(path)
    return path[: found.end()] if found and found[0].endswith("/") else ""


def conventional_role(path: str) -> Role:
    """The role that a path has by the usual naming conventions."""
    *folders, name = path.lower().split("/")
    roles = [_FOLDERS[folder] for folder in folders if folder in _FOLDERS]
    if Role.TEST in roles or _TEST_FILE.fullmatch(name) or any(map(_TEST_FOLDER.fullmatch, folders)):
        return Role.TEST
    if _SCRIPT_TEST.search(path.lower()):
        return Role.TEST
    if roles:
        return roles[0]
    if _SCRIPT_EXAMPLE.search(name):
        return Role.EXAMPLE
    if path in _BUILD_SCRIPTS or _SCRIPT_SUPPORT.search(name) or _NATIVE_BENCHMARK.fullmatch(name):
        return Role.SUPPORT
    return Role.PRODUCTION
