"""`audit hook` sends an agent back for findings, and for nothing else."""

import json

import pytest
from click.testing import CliRunner

from livepath_audit.analysis.python.linker import Linker
from livepath_audit.cli import main
from tests.audit.check.conftest import MAIN

STOP = {"session_id": "a", "hook_event_name": "Stop", "stop_hook_active": False}


def stop(event=STOP, *options):
    return CliRunner().invoke(main, ["hook", *options], input=json.dumps(event), catch_exceptions=False)


@pytest.fixture
def unwired(checkout):
    checkout.app(MAIN + "def old():\n    return 0\n").commit("Start")
    return checkout.write({"app/new.py": "def feature():\n    return 1\n"})


def test_new_findings_go_to_the_agent_even_when_it_has_committed_or_moved(unwired, monkeypatch):
    unwired.git("switch", "--quiet", "--create", "work")
    unwired.commit("Add a feature")
    monkeypatch.chdir(unwired.root.parent)
    result = stop({**STOP, "cwd": str(unwired.root / "app")})
    assert (result.exit_code, result.stdout) == (2, "")
    assert [line.split(":")[0] for line in result.stderr.splitlines()[1:-1]] == ["app/new.py"]
    assert stop({**STOP, "cwd": str(unwired.root)}, "--since", "HEAD").exit_code == 0


def test_it_never_loops(unwired):
    retry = stop({**STOP, "session_id": "b", "stop_hook_active": True})
    assert retry.exit_code == 0
    assert "app/new.py:1" in json.loads(retry.stdout)["systemMessage"]
    assert [stop().exit_code for _ in range(5)] == [2, 2, 2, 0, 0]
    assert stop("not an object").exit_code == 2


def test_cursor_gets_a_follow_up_message(unwired):
    event = {"conversation_id": "c", "hook_event_name": "stop", "status": "completed", "loop_count": 0}
    assert "app/new.py:1" in json.loads(stop(event).stdout)["followup_message"]
    assert "followup_message" not in stop({**event, "loop_count": 1}).stdout
    assert stop({**event, "status": "aborted"}).output == ""


@pytest.mark.parametrize("options", [["--since", "nowhere"], ["--wrong"], []])
def test_what_the_agent_cannot_mend_is_told_to_the_user(unwired, options):
    unwired.write({} if options else {".agents/audit.toml": "entry = ["})
    result = stop(STOP, *options)
    assert result.exit_code == 0
    assert json.loads(result.stdout)["systemMessage"].startswith("audit could not check")


def test_the_user_hears_of_a_waiver_that_the_agent_wrote(unwired):
    unwired.write({"app/new.py": "def feature():  # audit: allow unreached-code: for later\n    return 1\n"})
    result = stop()
    assert result.exit_code == 0
    assert "app/new.py:1 newly waives unreached-code: for later" in json.loads(result.stdout)["systemMessage"]


def test_before_the_first_commit_it_says_so(checkout):
    checkout.app(MAIN).git("init", "--quiet")
    assert "no commit yet" in json.loads(stop().stdout)["systemMessage"]


def test_the_main_branch_may_be_called_trunk(unwired):
    unwired.git("branch", "--move", "trunk")
    unwired.git("switch", "--quiet", "--create", "work")
    unwired.commit("Add a feature")
    assert stop().exit_code == 2


def test_it_shares_the_stored_analysis_with_the_other_commands(checkout, monkeypatch):
    checkout.app(MAIN, {".agents/audit.toml": 'entry = ["app.cli:main"]\n'}).commit("Start")
    checkout.write({"app/new.py": "def feature():\n    return 1\n"})
    assert stop().exit_code == 2
    monkeypatch.delattr(Linker, "link")
    assert checkout.verdicts()["app.new.feature"] == "unreached"
