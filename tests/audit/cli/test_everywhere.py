"""What holds for every static command, and `init` and `--since`."""

import os
import subprocess
import sys

import pytest

GUARDED = "def main(): old()\ndef old():\n    assert 1\ndef spare():\n    assert 2\n"


def _files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def _git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments], check=True)


@pytest.mark.parametrize("command", [["reachability"], ["graph"], ["why", "main"]])
def test_static_commands_neither_run_the_code_nor_write_in_the_tree(repo, command):
    trap = "open('ran', 'w').close()\n"
    repo.app(trap + "import cmd\nclass Shell(cmd.Cmd): pass\ndef main(): Shell()", {"setup.py": trap})
    before = _files(repo.root)
    assert repo.json(*command)["schema"] == 1
    assert _files(repo.root) == before


def test_json_does_not_depend_on_the_hash_seed_or_the_working_folder(repo, tmp_path):
    classes = "".join(f"class C{n}:\n    def go(self, a=1, b=2):\n        assert a\n" for n in range(9))
    repo.app(classes + "def main():\n    for cls in {C0, C1, C2, C5}:\n        getattr(cls(), input())()\n")

    def output(seed, folder, path):
        command = [sys.executable, "-m", "livepath_audit", "reachability", path, "--format", "json"]
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True).stdout

    assert b'"app/cli.py"' in (first := output("1", repo.root, "."))
    assert output("2", tmp_path, "repo") == first


def test_output_goes_to_the_named_file(repo, tmp_path):
    result = repo.app(GUARDED).run("reachability", "-o", str(tmp_path / "report.txt"))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "2 guards: 1 production" in (tmp_path / "report.txt").read_text()
    assert repo.run("reachability", "-o", "no/such/folder").exit_code == 2


def test_init_writes_settings_that_change_no_verdict_and_never_overwrites(repo):
    before = repo.app(GUARDED).report()
    assert repo.json("init")["roots"] == ["app.cli.main"]
    assert repo.report() == before
    written = _files(repo.root)
    assert repo.root / ".agents/audit.toml" in written
    assert repo.run("init").exit_code == 2
    assert _files(repo.root) == written


def test_since_reports_only_what_the_change_made_worse(repo):
    repo.app(GUARDED)
    _git("init", "-q")
    _git("add", ".")
    _git("commit", "-qm", "Start")
    repo.app("# Every line moves.\n" + GUARDED)
    assert repo.run("reachability", "--since", "HEAD").exit_code == 0
    repo.app(GUARDED.replace("main(): old()", "main(): pass"))
    assert {each["symbol"] for each in repo.report("--since", "HEAD")["findings"]} == {"app.cli.old"}
    assert "'nowhere' is not a revision" in repo.run("reachability", "--since", "nowhere").stderr


def test_since_outside_a_checkout_is_a_wrong_call(repo):
    result = repo.app(GUARDED).run("reachability", "--since", "HEAD")
    assert result.exit_code == 2
    assert "not in a git checkout" in result.stderr
