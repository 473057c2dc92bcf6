"""`audit fix --apply` writes only what the tests pass without, and only whole files."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.audit.fix.test_patch import MAIN, files

SPARE, NEEDED = "\ndef spare():\n    return 1\n", "\ndef needed():\n    return 2\n"
# No analysis can see what this test calls.
HIDDEN = """
    import unittest
    from app import cli

    class Cli(unittest.TestCase):
        def test_hidden_use(self):
            self.assertIn("dedeen"[::-1], dir(cli))
"""


@pytest.fixture
def app(repo, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return repo.app(MAIN + SPARE + NEEDED, {"tests/test_cli.py": HIDDEN})


def test_it_narrows_to_the_clusters_that_pass(app):
    (app.root / "app/cli.py").chmod(0o751)
    before = files(app)
    answer = app.json("fix", "--apply")
    assert files(app) == {**before, "app/cli.py": (MAIN + NEEDED).encode()}
    assert (app.root / "app/cli.py").stat().st_mode & 0o777 == 0o751
    assert [(each["name"], each["detail"][:14]) for each in answer["kept"]] == [
        ("app.cli.needed", "the tests fail")
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--test-command", "false"], "fails before any removal"), ([], "no test command was found")],
)
def test_without_passing_tests_nothing_is_written(repo, options, cause):
    before = files(repo.app(MAIN + SPARE))
    result = repo.run("fix", "--apply", *options)
    assert (result.exit_code, files(repo)) == (3, before)
    assert cause in result.stderr


@pytest.mark.parametrize("path", ["app/cli.py", "app/new.py", "jobs.yaml"])
def test_an_edit_made_meanwhile_stops_it(app, tmp_path, path):
    (script := tmp_path / "edit.sh").write_text(f"echo 'spare()' >> {shlex.quote(str(app.root / path))}")
    result = app.run("fix", "--apply", "--test-command", f"sh {script}")
    assert result.exit_code == 3
    assert f"{path} has changed since the analysis" in result.stderr
    assert (app.root / "app/cli.py").read_text().startswith(MAIN + SPARE + NEEDED)


@pytest.mark.parametrize(("call", "survivals"), [("fsync", 0), ("replace", 1)])
def test_killed_while_writing_it_leaves_whole_files_and_nothing_else(repo, tmp_path, call, survivals):
    repo.app("from app import more\n" + MAIN + SPARE, {"app/more.py": "print(1)\n" + NEEDED})
    before = files(repo)
    driver = f"""if True:
        import os, signal
        from livepath_audit.cli import main
        real, left = os.{call}, [{survivals}]
        def dying(*arguments):
            if "cache" not in str(arguments[-1]) and (left.append(left[-1] - 1) or left[-1] < 0):
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*arguments)
        os.{call} = dying
        main(["fix", "--apply", "--test-command", "true"])
    """
    done = subprocess.run([sys.executable, "-c", driver], env={**os.environ, "TMPDIR": str(tmp_path)})
    assert done.returncode == -9
    written = {"app/cli.py": ("from app import more\n" + MAIN).encode()} if survivals else {}
    assert files(repo) == before | written


def test_the_proof_never_writes_through_a_link(repo):
    repo.app(MAIN + SPARE, {".agents/audit.toml": 'scratch-links = ["app/"]\n'})
    before = files(repo)
    answer = repo.json("fix", "--apply", "--test-command", "! grep -q spare app/cli.py && exit 1 || true")
    assert files(repo) == before
    assert "scratch-links" in answer["kept"][0]["detail"]
