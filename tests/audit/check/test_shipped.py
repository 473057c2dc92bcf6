"""The workflow, the hooks and the manual's script, run as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.audit.check.conftest import DEBT, TRIM
from tests.audit.records.support import SETTINGS, SPEC

ROOT = Path(__file__).parents[3]


def bash(script, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **variables}
    return subprocess.run(["bash", "-e", "-c", script], env=environment, capture_output=True, text=True)


@pytest.fixture
def step(tmp_path):
    steps = yaml.safe_load((ROOT / ".github/workflows/audit.yml").read_text())["jobs"]["check"]["steps"]

    def run(title, **variables):
        script = next(each["run"] for each in steps if each.get("name") == title)
        (output := tmp_path / "output").write_text("")
        runner = {"AUDIT": "audit", "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(output)}
        return bash(script, **runner, **variables).returncode, output.read_text()

    return run


def test_the_workflow_fails_only_what_is_new_and_annotates_it(shop, step):
    base = shop.commit("Start")
    grown = shop.commit("Grow", {"app/more.py": TRIM})
    assert step("Check", BASE=base, OPTIONS="--skip gates")[0] == 1
    shop.commit("Add a note", {"note.txt": ""})
    # A push with no usable earlier commit, as after a forced one, is judged by its last commit.
    for before in (grown, "0" * 40, "1" * 40):
        assert step("Check", BASE=before, OPTIONS="")[0] == 0
    assert step("Check", BASE="", OPTIONS="")[0] == 1


def test_the_workflow_uploads_findings_and_never_an_incomplete_run(shop, step, tmp_path):
    base = shop.commit("Start")
    shop.commit("Grow", {"app/more.py": TRIM})
    for since, alerts in ((base, 2), ("", 4)):
        assert step("Write SARIF", BASE=since, OPTIONS="") == (0, "complete=true\n")
        assert len(json.loads((tmp_path / "audit.sarif").read_text())["runs"][0]["results"]) == alerts
    assert step("Write SARIF", BASE="", OPTIONS="--no-discover") == (0, "")


def test_the_workflow_takes_a_pull_request_as_text(checkout, step):
    checkout.write({SETTINGS: 'commit-rules = ["no-final-period"]'})
    status, _ = step("Check the pull request's title and body", TITLE="Trim %s.", BODY="$(touch ran)")
    assert (status, (checkout.root / "ran").exists()) == (1, False)


def test_the_hooks_call_the_audit_with_options_that_it_has(shop):
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (launcher, *on_commit), (_, *on_message) = (shlex.split(hook["entry"]) for hook in hooks)
    assert os.access(ROOT / launcher, os.X_OK)
    shop.write({SETTINGS: 'commit-rules = ["no-final-period"]', "message": "Trim."})
    assert (shop.run(*on_commit).exit_code, shop.run(*on_message, "message").exit_code) == (1, 1)
    shop.write({SPEC: DEBT, "message": "Trim"})
    assert (shop.run(*on_commit).exit_code, shop.run(*on_message, "message").exit_code) == (0, 0)


def test_the_sync_script_prints_what_the_manual_shows(checkout):
    script, shown = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/audit/sync.md").read_text(), re.DOTALL)
    done = bash(script)
    assert done.returncode == 1
    assert re.sub(r"\b[0-9a-f]{12}\b", "", done.stdout) == re.sub(r"\b[0-9a-f]{12}\b", "", shown)
