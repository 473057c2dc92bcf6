"""`audit trace`, and its file given to `--observed`."""

import json
import sys

import pytest

PROGRAM = """
    import os, subprocess, sys, threading
    def in_thread(): pass
    def in_child(): pass
    def in_fork(): pass
    def hidden(): below()
    def below(): pass
    def idle(): pass
    def tested(): pass
    def main():
        threading.Thread(target=in_thread).start()
        subprocess.run([sys.executable, "-c", "from app.cli import in_child; in_child()"])
        if not (child := os.fork()):
            in_fork()
            os._exit(0)
        os.waitpid(child, 0)
        sys._getframe().f_globals["neddih"[::-1]]()
        if sys.argv[1:]:
            idle()
"""


def _trace(repo, code):
    return repo.run("trace", "-o", "../trace.json", "--", sys.executable, "-c", code)


def _names(repo):
    functions = json.loads((repo.root.parent / "trace.json").read_text())["functions"]
    return {each["name"] for each in functions if each["path"] == "app/cli.py"}


@pytest.fixture
def traced(repo):
    assert _trace(repo.app(PROGRAM), "from app.cli import main; main()").exit_code == 0
    return repo


def test_threads_and_child_processes_are_recorded(traced):
    assert _names(traced) == {"<module>", "main", "in_thread", "in_child", "in_fork", "hidden", "below"}
    assert not list(traced.root.rglob("__pycache__"))


def test_observed_upgrades_verdicts_and_reports_blind_spots(traced):
    assert traced.verdicts()["app.cli.hidden"] == "unreached"
    report = traced.report("--observed", "../trace.json")
    found = {each["name"]: (each["verdict"], each["certainty"]) for each in report["symbols"]}
    assert found["app.cli.hidden"] == found["app.cli.in_thread"] == ("production", "observed")
    assert found["app.cli.idle"] == ("production", "exact")
    assert {"app.cli.hidden", "app.cli.below"} <= {spot["name"] for spot in report["blind_spots"]}
    chain = traced.json("why", "below", "--observed", "../trace.json")["chain"]
    assert [hop["symbol"] for hop in chain] == ["app.cli.main", "app.cli.hidden", "app.cli.below"]


def test_what_a_test_runs_is_not_upgraded(repo):
    repo.app(PROGRAM, {"tests/test_it.py": "from app.cli import tested\ndef test_it(): tested()\n"})
    _trace(repo, "from tests.test_it import test_it; test_it()")
    assert "tested" in _names(repo)
    assert repo.verdicts("--observed", "../trace.json")["app.cli.tested"] == "test-only"


def test_a_killed_command_keeps_its_trace_and_is_no_pass(repo):
    result = _trace(repo.app(PROGRAM), "import os, app.cli; app.cli.idle(); os.kill(os.getpid(), 9)")
    assert result.exit_code == 3
    assert "idle" in _names(repo)


@pytest.mark.parametrize(("command", "status"), [("true", 3), ("./no-such-command", 2)])
def test_a_command_that_runs_no_python_writes_no_trace(repo, command, status):
    assert repo.run("trace", "-o", "trace.json", "--", command).exit_code == status
    assert not (repo.root / "trace.json").exists()


@pytest.mark.parametrize("text", ["", "[]", '{"functions": [], "calls": [[0, 1]]}'])
def test_a_file_that_is_no_trace_is_refused(repo, text):
    result = repo.app(PROGRAM, {"trace.json": text}).run("reachability", "--observed", "trace.json")
    assert result.exit_code == 2
    assert "--observed trace.json" in result.stderr
