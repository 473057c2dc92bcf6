"""Small programs whose comments state the verdict of each `def`. Without one, it is production and exact.

`# dead` is unreached, `# tested` test-only, `# maybe` production but only possible, `# live` production
with any certainty, and `# needs A B` opt-in with exactly those settings.
"""

import re
from pathlib import Path

import pytest

_FILES = sorted(Path(__file__).with_name("programs").glob("*.txt"))
PROGRAMS = {
    f"{file.stem}: {title}": body
    for file in _FILES
    for title, body in re.findall(r"^=== (.+)\n((?:(?!=== ).*\n)*)", file.read_text(), re.MULTILINE)
}


def _expected(comment):
    word, *settings = comment.split() or [""]
    return {
        "": ("production", "exact", []),
        "maybe": ("production", "possible", []),
        "live": ("production", None, []),
        "dead": ("unreached", None, []),
        "tested": ("test-only", None, []),
        "needs": ("opt-in", None, settings),
    }[word]


@pytest.mark.parametrize("title", PROGRAMS)
def test_every_function_gets_the_verdict_in_its_comment(repo, title):
    cli, *rest = re.split(r"^--- (.+)\n", PROGRAMS[title], flags=re.MULTILINE)
    files = {"app/cli.py": cli, **dict(zip(rest[::2], rest[1::2], strict=True))}
    report = repo.app("", files).report()
    assert report["skipped"] == []
    expected = {
        (path, number): _expected(line.partition("  # ")[2])
        for path, text in files.items()
        if path.endswith(".py") and not path.startswith("tests/")
        for number, line in enumerate(text.lstrip("\n").splitlines(), 1)
        if re.match(r"\s*(async )?def ", line)
    }
    symbols = {(symbol["path"], symbol["line"]): symbol for symbol in report["symbols"]}
    assert symbols.keys() == expected.keys()
    wrong = {}
    for position, wanted in expected.items():
        symbol = symbols[position]
        found = (symbol["verdict"], wanted[1] and symbol["certainty"], symbol["requires"])
        if found != wanted:
            wrong[symbol["name"]] = found
    assert wrong == {}
