"""`audit init --ci --hooks`, `--version`, and what `audit why` says about wiring."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.audit.check.conftest import MAIN
from tests.audit.fix.test_patch import files

ROOT = Path(__file__).parents[3]
PRE_COMMIT = b"# Ours.\r\nrepos:\r\n- repo: a  # pinned\r\n  hooks: [{id: b}]\r\n\r\nfail_fast: true\r\n"


def test_it_says_what_it_found_and_merges_with_what_is_there(shop):
    theirs = {"model": "é", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "lint"}]}]}}
    shop.write({".pre-commit-config.yaml": PRE_COMMIT, ".claude/settings.json": json.dumps(theirs)})
    shop.commit(
        "Start", {".github/workflows/audit.yml": "name: Licences\n", ".gemini/a": "", "ui/A.java": ""}
    )
    answer = shop.json("init", "--ci", "--hooks", "--package", "./audit.whl")
    assert (answer["roots"], answer["unread"]) == (["app.cli.main"], ["1 file of Java"])
    assert "pytest" in answer["test_commands"][0]
    written = files(shop)
    kept, _, rest = written[".pre-commit-config.yaml"].partition(b"- repo: local\r\n")
    assert kept + rest.partition(b"always_run: true\r\n")[2] == PRE_COMMIT
    settings = json.loads(written[".claude/settings.json"])
    assert settings["hooks"]["Stop"].pop()["hooks"][0]["command"] == "audit hook"
    assert settings == theirs
    assert "AfterAgent" in json.loads(written[".gemini/settings.json"])["hooks"]
    assert written[".github/workflows/audit.yml"] == b"name: Licences\n"
    steps = yaml.safe_load(written[".github/workflows/audit-2.yml"])["jobs"]["audit"]["steps"]
    assert steps[2]["env"] == {"PACKAGE": "./audit.whl"}
    assert "audit check" in steps[-1]["run"]
    assert shop.json("init", "--ci", "--hooks")["written"] == []
    assert files(shop) == written


@pytest.mark.parametrize(
    ("step", "is_ours"),
    [
        ("uses: rustsec/audit-check@v2", False),
        ("uses: acme/ci/.github/workflows/audit.yml@v1", False),
        ("name: Security audit check", False),
        ("run: cargo audit check", False),
        ("run: pip install . && audit check --since main", True),
        ('run: |\n      "$AUDIT" check', True),
        ("uses: acme/livepath/.github/workflows/audit.yml@v1", True),
    ],
)
def test_another_tools_audit_is_not_taken_for_ours(repo, step, is_ours):
    repo.app(MAIN, {".github/workflows/ci.yml": f"steps:\n  - {step}\n"})
    assert (".github/workflows/audit.yml" in repo.json("init", "--ci")["written"]) is not is_ours


def test_each_project_of_a_checkout_gets_its_own_hooks(checkout):
    checkout.commit("Start", {f"{name}/main.py": "if __name__ == '__main__':\n    pass\n" for name in "ab"})
    first, second, again = (checkout.json("init", name, "--ci", "--hooks")["written"] for name in "abb")
    assert (len(first), len(second), again) == (5, 5, [])


@pytest.mark.parametrize("theirs", ["", "#!/bin/sh\necho linted\nexit 0\n"])
def test_the_next_commit_is_gated(checkout, theirs):
    checkout.app(MAIN).commit("Start")
    hook = checkout.root / ".git/hooks/pre-commit"
    if theirs:
        hook.write_text(theirs)
        hook.chmod(0o755)
    checkout.run("init", "--ci", "--hooks")
    checkout.commit("Adopt the audit")
    checkout.write({"app/new.py": "def feature():\n    return 1\n"}).git("add", ".")
    refused = subprocess.run(["git", "commit", "-m", "Add"], capture_output=True, text=True)
    assert "app/new.py:1: unreached-code" in refused.stderr
    assert refused.returncode == 1
    assert hook.read_text().endswith(theirs.partition("\n")[2])


@pytest.mark.parametrize("name", [".claude/settings.json", ".pre-commit-config.yaml"])
def test_a_file_that_it_cannot_merge_with_stops_it_before_any_write(repo, name):
    before = files(repo.app(MAIN, {name: "[1"}))
    result = repo.run("init", "--hooks")
    assert (result.exit_code, files(repo)) == (2, before)
    assert name in result.stderr


def test_the_package_has_the_projects_version_and_licence(repo):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert repo.run("--version").stdout == f"audit {version}\n"
    assert (ROOT / "tools/LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()


def test_why_says_what_depends_on_live_code_and_where_to_wire_dead_code(repo):
    cli = """
        from app import rules
        def main():
            order(), shared()
        def order():
            shared()
            rules.check_stock()
            Till().ring()
        def shared(): return 1
        class Till:
            def ring(self): return 2
    """
    repo.app(cli, {"app/rules.py": "def check_stock(): return 3\ndef check_price(): return 4\n"})
    lost = repo.json("why", "order")["would_be_dead"]
    assert [each["symbol"] for each in lost] == ["app.cli.Till.ring", "app.rules.check_stock"]
    assert "wire it in:\n  app/cli.py:6  app.cli.order: it calls" in repo.run("why", "check_price").stdout
