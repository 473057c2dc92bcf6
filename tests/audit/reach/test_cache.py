"""What a rerun takes from the cache, and what it does again."""

import ast
import json
import subprocess
import sys
from itertools import product

import pytest

from livepath_audit.analysis import cpp, program
from livepath_audit.analysis.python import lowering
from livepath_audit.analysis.python.solver import Solver


@pytest.fixture
def parsed(repo, monkeypatch):
    """The paths that were parsed since the cache was filled."""
    repo.app("from app.util import used\ndef main(): used()", {"app/util.py": "def used(): pass\n"}).report()
    paths, lower = [], lowering.lower
    monkeypatch.setattr(lowering, "lower", lambda file: paths.append(file.path) or lower(file))
    return paths


def test_a_rerun_parses_only_the_edited_file(repo, parsed):
    repo.write({"app/cli.py": "def main(): pass\n"})
    assert repo.verdicts()["app.util.used"] == "unreached"
    assert parsed == ["app/cli.py"]


def test_a_cold_report_parses_each_file_once(repo, monkeypatch):
    repo.app("def main(): pass", {"app/util.py": "class Unused: pass\n"})
    texts, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text, *rest: texts.append(text) or parse(text, *rest))
    assert [each["symbol"] for each in repo.report("--no-cache")["findings"]] == ["app.util.Unused"]
    assert texts.count("class Unused: pass\n") == 1


def test_no_cache_parses_everything_and_gives_the_same_report(repo, parsed):
    assert repo.report("--no-cache") == repo.report()
    assert len(parsed) == 3


def test_a_damaged_cache_is_rebuilt(repo, parsed, tmp_path):
    before = repo.report()
    for file in (tmp_path / "cache").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:20])
    assert repo.report() == before
    assert len(parsed) == 3


def test_a_cache_that_cannot_be_written_changes_nothing(repo, parsed, monkeypatch):
    before = repo.report()
    monkeypatch.setenv("XDG_CACHE_HOME", str(repo.root / "app/cli.py"))
    assert repo.report() == before


@pytest.fixture
def analysed(monkeypatch):
    """The Python files whose partitions have run."""
    paths, finish = [], Solver.finish

    def counted(flow):
        paths.extend(filter(None, [getattr(flow.home, "path", "")]))
        return finish(flow)

    monkeypatch.setattr(Solver, "finish", counted)
    return paths


CLI = "from app import core, other\ndef main(): core.run(other.Job())\n"
CORE = (
    "class Base:\n    def start(self): self.work()\ndef run(job): job.start()\ndef spare(job): job.idle()\n"
)
OTHER = "from app.core import Base\nclass Job(Base):\n    def work(self): pass\n    def idle(self): pass\n"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"app/core.py": "# This moves the code.\n" + CORE}, ["core"]),
        ({"app/core.py": "def added(): pass\nadded()\n" + CORE}, ["core"]),
        (
            {"app/core.py": CORE.replace("self.work()", "self.work(); self.new()\n    def new(self): pass")},
            ["core"],
        ),
        ({"app/core.py": CORE.replace("self.work()", "pass")}, ["core", "other"]),
        ({"app/cli.py": CLI + "core.spare(1)\n"}, ["cli", "core"]),
        ({"app/new.py": "def fresh(): pass\n"}, ["new"]),
        ({"README.md": "Prose.\n"}, []),
    ],
)
def test_an_edit_analyses_only_the_modules_that_it_can_affect(repo, analysed, edit, expected):
    repo.app(CLI, {"app/core.py": CORE, "app/other.py": OTHER}).report()
    analysed.clear()
    report = repo.write(edit).report()
    assert sorted(set(analysed) - {"app/__init__.py"}) == [f"app/{name}.py" for name in expected]
    assert report == repo.report("--no-cache")


def test_no_entry_that_is_lost_or_left_by_another_run_changes_the_report(repo, tmp_path):
    """Runs that overlap, or are killed, leave any mixture of old and new entries."""

    def entries():
        files = (tmp_path / "cache").glob("*/*/*")
        return {file: file.read_bytes() for file in files if file.is_file() and file.name != "key"}

    before = repo.app(CLI, {"app/core.py": CORE, "app/other.py": OTHER}).report()
    old = entries()
    after = repo.write({"app/core.py": CORE.replace("self.work()", "self.idle()")}).report()
    new = entries()
    changed = [file for file in old if old[file] != new[file]]
    assert after != before
    assert len(changed) >= 3
    for choice in product(*((old[file], new[file], b"damaged") for file in changed)):
        for file, content in zip(changed, choice, strict=True):
            file.write_bytes(content)
        assert repo.report() == after


def test_runs_at_once_on_one_store_each_give_their_own_report(repo):
    repo.app(CLI, {"app/core.py": CORE, "app/other.py": OTHER})
    options = [(), ("--library",), ("--exclude", "app/other.py")]
    expected = [repo.report(*each, "--no-cache") for each in options]
    command = (sys.executable, "-m", "livepath_audit", "reachability", "--format", "json")
    runs = [subprocess.Popen((*command, *each), stdout=subprocess.PIPE) for each in options]
    assert [json.loads(run.communicate()[0]) for run in runs] == expected
    assert [repo.report(*each) for each in options] == expected
    assert expected[0] not in expected[1:]


@pytest.mark.parametrize(
    ("edit", "solves"),
    [
        ({}, 0),
        ({"app/util.py": "def used(): pass  # No finding is near this comment.\n"}, 0),
        ({"app/util.py": "# This moves the code.\ndef used(): pass\n"}, 1),
        ({"pyproject.toml": '[project.scripts]\napp = "app.util:used"\n'}, 1),
        ({".agents/audit.toml": "library = true\n"}, 1),
    ],
)
def test_a_report_is_reused_only_while_the_program_is_the_same(repo, parsed, monkeypatch, edit, solves):
    solved, analysis = [], program.Program.analysis
    monkeypatch.setattr(program.Program, "analysis", lambda self: solved.append(1) or analysis(self))
    report = repo.write(edit).report()
    assert len(solved) == solves
    assert report == repo.report("--no-cache")


@pytest.mark.parametrize(
    ("edit", "links"),
    [
        ({"app/cli.py": "def main(): print()\n"}, 0),
        ({"tool.c": "static void used(void) {}\nint main(void) { return 0; }\n"}, 1),
        ({"CMakeLists.txt": 'option(FAST "" OFF)\n'}, 1),
    ],
)
def test_c_is_linked_again_only_if_a_file_that_it_reads_has_changed(repo, monkeypatch, edit, links):
    tool = "static void used(void) {}\nint main(void) { used(); }\n"
    repo.app("def main(): pass\n", {"tool.c": tool, "CMakeLists.txt": ""}).report()
    linked, link = [], cpp.link
    monkeypatch.setattr(cpp, "link", lambda *arguments: linked.append(link(*arguments)))
    report = repo.write(edit).report()
    assert len(linked) == links
    assert report == repo.report("--no-cache")


@pytest.mark.parametrize(
    "edited",
    ["class Idle: pass  # audit: allow unreached-code: the host builds it\n", "class Idle(Plugin): pass\n"],
)
def test_a_stored_report_does_not_hide_an_edit_that_changes_no_call(repo, edited):
    repo.app("import app.util\ndef main(): pass", {"app/util.py": "class Idle: pass\n"})
    assert [each["rule"] for each in repo.report()["findings"]] == ["unreached-code"]
    assert repo.write({"app/util.py": edited}).report()["findings"] == []
