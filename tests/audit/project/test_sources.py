"""Trees and files that must never crash or hang a run."""

import os

import pytest

CLI = "from app.other import used\ndef main(): used()\n"
PLAIN = "def used(): café()\ndef café(): pass\ndef dead(): pass\n"
NEWER = {
    "type parameters": "type Pair[T] = tuple[T, T]\ndef used[T: int, *Ts, **P](x: T = 1): called()",
    "type defaults": "class Box[T = int]: pass\ndef used(): called()",
    "nested quotes": 'x = 1\ndef used(): return f"{called("a")!r:>{len("b")}}"',
    "template strings": "x = 1\ndef used(): return t'a {called()}'",
    "bare except tuple": "def used():\n  try: called()\n  except KeyError, OSError: pass",
}


def _skipped(report):
    return {each["path"]: each["cause"] for each in report["skipped"]}


@pytest.mark.parametrize(
    "source",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("cp1252"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("\n", "\r").encode(),
        ("# coding: mac-roman\n" + PLAIN).encode("mac-roman"),
    ],
)
def test_other_encodings_read_like_utf_8(repo, source):
    verdicts = repo.app(CLI, {"app/other.py": source}).verdicts()
    assert (verdicts["app.other.café"], verdicts["app.other.dead"]) == ("production", "unreached")


@pytest.mark.parametrize("feature", NEWER)
def test_source_newer_than_the_interpreter_keeps_its_calls_and_lines(repo, feature):
    source = NEWER[feature] + "\n@staticmethod\ndef called(*_): pass\n"
    called = repo.app(CLI, {"app/other.py": source}).symbols()["app.other.called"]
    assert (called["verdict"], called["line"]) == ("production", source.count("\n"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"x = 1\ndef broken(:\n", "syntax error on line 2"),
        (b"print 'python 2'\n", "syntax error on line 1"),
        (bytes(range(256)), "not text"),
        (b"x = " + b"[" * 5000 + b"]" * 5000, "nested too deeply"),
        (b"x = " + b"-" * 200_000 + b"1", "nested too deeply"),
        (b"x = 1\n" * 700_000, "over the max-file-bytes setting"),
    ],
    ids=["syntax", "python 2", "binary", "brackets", "operators", "huge"],
)
def test_a_file_that_cannot_be_parsed_is_skipped_with_its_cause(repo, source, cause):
    report = repo.app("def main(): pass", {"app/bad.py": source}).report()
    assert cause in _skipped(report)["app/bad.py"]
    assert [symbol["verdict"] for symbol in report["symbols"]] == ["production"]


@pytest.mark.parametrize(
    "body",
    [
        "    return " + "x + " * 3000 + "last()",
        "    return last()" + ".a()" * 2000,
        "    if x == 0: y = 0\n"
        + "".join(f"    elif x == {n}: y = {n}\n" for n in range(1, 900))
        + "    last()",
        "".join(f"    if x == {n}: return\n" for n in range(2000)) + "    last()",
        "    f0()\n" + "".join(f"def f{n}(): f{n + 1}()\n" for n in range(3000)) + "def f3000(): last()",
    ],
    ids=["sum", "methods", "elif", "returns", "calls"],
)
def test_long_generated_code_is_followed_to_its_end(repo, body):
    repo.app(f"def main():\n    x = input()\n{body}\ndef last(): pass\n")
    assert repo.verdicts()["app.cli.last"] == "production"


def test_links_and_pipes_neither_loop_nor_block(repo):
    repo.app("def main(): pass")
    (repo.root / "app/loop").symlink_to("..")
    (repo.root / "app/alias.py").symlink_to("cli.py")
    (repo.root / "app/knot.py").symlink_to("knot.py")
    os.mkfifo(repo.root / "app/pipe.py")
    report = repo.report()
    assert [symbol["name"] for symbol in report["symbols"]] == ["app.cli.main"]
    assert list(_skipped(report)) == ["app/knot.py"]


def test_environments_build_copies_and_ignored_files_are_left_out(repo):
    others = ["py311/bin/tool.py", ".tox/a.py", "build/lib/app/cli.py", "generated/a.py", "node_modules/a.py"]
    markers = {"py311/pyvenv.cfg": "", "build/bdist.linux/x": "", ".gitignore": "generated/\n"}
    repo.app("def main(): pass", {**dict.fromkeys(others, "def foreign(): pass"), **markers})
    assert list(repo.verdicts()) == ["app.cli.main"]


def test_a_very_long_chain_keeps_its_root_and_its_end(repo):
    calls = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(300))
    (guard,) = repo.app(f"def main(): f0()\n{calls}def f300():\n    assert input()\n").report()["guards"]
    assert [hop["symbol"] for hop in guard["chain"]] == ["app.cli.main"] + [
        f"app.cli.f{n}" for n in range(201, 301)
    ]


def test_a_very_deep_hierarchy_is_cut_and_said_to_be(repo):
    classes = "".join(f"class C{n + 1}(C{n}):\n    def step(self): super().step()\n" for n in range(2000))
    report = repo.app(f"class C0:\n    def step(self): pass\n{classes}def main(): C2000().step()\n").report()
    assert "over 100 ancestors" in _skipped(report)["app/cli.py"]
    assert {each["name"]: each["verdict"] for each in report["symbols"]}["app.cli.C2000.step"] == "production"
