"""Small programs whose comments state the verdict of each `def`. Without one, it is production and exact.

`# dead` is unreached, `# tested` test-only, `# maybe` production but only possible, `# live` production
with any certainty, and `# needs A B` opt-in with exactly those settings.
"""

import re
from pathlib import Path

import pytest

from livepath_audit.analysis.model import VERDICTS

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


def _files(title):
    cli, *rest = re.split(r"^--- (.+)\n", PROGRAMS[title], flags=re.MULTILINE)
    return {"app/cli.py": cli, **dict(zip(rest[::2], rest[1::2], strict=True))}


def _wanted(files):
    return {
        (path, number): _expected(line.partition("  # ")[2])
        for path, text in files.items()
        if path.endswith(".py") and not path.startswith("tests/")
        for number, line in enumerate(text.lstrip("\n").splitlines(), 1)
        if re.match(r"\s*(async )?def ", line)
    }


@pytest.mark.parametrize("title", PROGRAMS)
def test_every_function_gets_the_verdict_in_its_comment(repo, title):
    files = _files(title)
    report, expected = repo.app("", files).report(), _wanted(files)
    assert report["skipped"] == []
    symbols = {(symbol["path"], symbol["line"]): symbol for symbol in report["symbols"]}
    assert symbols.keys() == expected.keys()
    wrong = {}
    for position, wanted in expected.items():
        symbol = symbols[position]
        found = (symbol["verdict"], wanted[1] and symbol["certainty"], symbol["requires"])
        if found != wanted:
            wrong[symbol["name"]] = found
    assert not wrong, str(wrong)


@pytest.mark.parametrize("lines", [1, 240])
@pytest.mark.parametrize("title", PROGRAMS)
def test_outlining_a_large_tree_calls_no_running_code_dead(repo, title, lines):
    files = _files(title)
    repo.app(
        "",
        {**files, "padding.py": "\n".join(["pass"] * 240), ".agents/audit.toml": f"max-flow-lines = {lines}"},
    )
    found = {(symbol["path"], symbol["line"]): symbol for symbol in repo.report()["symbols"]}
    worse = {
        found[position]["name"]: found[position]["verdict"]
        for position, (verdict, _, _) in _wanted(files).items()
        if VERDICTS.index(found[position]["verdict"]) > VERDICTS.index(verdict)
    }
    assert worse == {}


def test_long_files_do_not_push_a_short_one_out_of_the_full_analysis(repo):
    files = {f"app/long{number}.py": "pass\n" * 900 for number in range(10)}
    imports = "".join(f"import app.long{number}\n" for number in range(10))
    files["app/limit.py"] = (
        "ENABLED = False\ndef check(): pass\ndef run():\n    if ENABLED:\n        check()\n"
    )
    files[".agents/audit.toml"] = "max-flow-lines = 8000"
    repo.app(f"{imports}from app.limit import run\ndef main(): run()", files)
    assert repo.verdicts()["app.limit.check"] == "unreached"


def test_more_handlers_than_a_variable_holds_all_stay_live(repo):
    handlers = "".join(f"    def H{number}(self): pass\n" for number in range(500))
    lookup = "    def find(self, node): return getattr(self, type(node).__name__.upper())\n"
    repo.app(f"class Checker:\n{lookup}{handlers}def main(): Checker().find(input())()")
    assert set(repo.verdicts().values()) == {"production"}


def test_a_dotted_path_from_outside_may_choose_a_class_of_the_tree(repo):
    files = _files("dead: a dotted path from outside does not revive a module")
    files["app/stores.py"] += "class Chosen:\n    def __init__(self): pass\n"
    assert repo.app("", files).verdicts()["app.stores.Chosen.__init__"] == "production"
