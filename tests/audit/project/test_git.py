"""The git wrapper on the checkouts that people really have, through the commands that use it."""

import subprocess
import sys

import pytest

from livepath_audit.project.git import Repository
from tests.audit.check.conftest import Checkout, isolate_git

OLD = "def main(): pass\ndef spare():\n    assert 2\n"
NEW = "def added():\n    assert 3\n"
ODD_NAMES = ["a b.py", "-dash.py", "café.py", "star*.py", "new\nline.py", "tab\t.py", "cr\r", "\udcff.py"]


@pytest.fixture
def checkout(repo, monkeypatch):
    isolate_git(monkeypatch)
    return Checkout(repo.root)


def new_findings(checkout, folder=None):
    report = checkout.report(str(folder or checkout.root), "--since", "HEAD")
    return [
        each["symbol"].rpartition(".")[2] for each in report["findings"] if each["rule"] == "unreached-guard"
    ]


def test_files_with_odd_names_are_listed_and_read(checkout):
    contents = {name: ascii(name).encode() for name in [*ODD_NAMES, "new line.py", "cr"]}
    commit = checkout.commit("Start", contents)
    with Repository(checkout.root) as repository:
        assert {path: repository.read(commit, path) for path in repository.files(commit)} == contents
        assert repository.read(commit, "no\nsuch.py") is None
        assert repository.read(commit, "a b.py") == contents["a b.py"]


def test_old_code_in_a_submodule_is_not_new(checkout, tmp_path):
    library = Checkout(tmp_path / "library")
    library.commit("Start", {"helpers.py": "def old_helper():\n    assert 1\n"})
    checkout.app(OLD).commit("Start")
    checkout.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "library")
    checkout.commit("Add the library")
    assert new_findings(checkout.write({"library/more.py": NEW})) == ["added"]


def test_a_project_in_a_subfolder_of_a_linked_worktree(checkout, tmp_path):
    Checkout(checkout.root / "service").app(OLD)
    checkout.commit("Start", {"outside.py": OLD})
    checkout.git("worktree", "add", "--quiet", str(tmp_path / "linked"))
    service = Checkout(tmp_path / "linked/service").write({"app/more.py": NEW})
    assert new_findings(checkout, service.root) == ["added"]


def test_the_variables_of_a_git_hook_do_not_redirect_it(checkout, monkeypatch):
    service = Checkout(checkout.root / "service").app(OLD)
    checkout.commit("Start")
    monkeypatch.setenv("GIT_DIR", ".git")
    assert new_findings(checkout, service.write({"app/more.py": NEW}).root) == ["added"]


def test_only_history_needs_git_to_be_installed(checkout, monkeypatch):
    checkout.app(OLD).commit("Start")
    monkeypatch.setenv("PATH", "")
    assert checkout.verdicts()["app.cli.main"] == "production"
    assert checkout.run("check").exit_code == 1
    result = checkout.run("reachability", "--since", "HEAD")
    assert (result.exit_code, "git is not installed" in result.stderr) == (2, True)


def test_starting_the_command_loads_no_slow_library():
    code = "import sys, livepath_audit.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"git", "pydriller", "yaml", "tree_sitter_bash", "tree_sitter_make"} & set(loaded.split())
