"""`audit review` as a command: what it compares, its formats and exit status, and its part in a check."""

import json
import os
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from tests.audit.check.conftest import DEBT, MAIN, TRIM, WIRED
from tests.audit.records.support import SPEC, found, part, rules

LOOSE = "def test_close():\n    assert abs(run() - 2) < 1e-3\n"
TIGHT = LOOSE.replace("1e-3", "1e-6")
IDLE = "def test_idle():\n    assert True\n"
SINCE = ("--since", "main")


@pytest.fixture
def branch(shop):
    """A clean base on main, and a branch to work on."""
    shop.commit("Start", {"tests/test_close.py": TIGHT, SPEC: DEBT})
    shop.git("switch", "--quiet", "--create", "work")
    return shop


def test_committed_staged_and_untracked_work_is_reviewed_and_nothing_is_written(branch):
    branch.commit("Work", {"tests/test_close.py": LOOSE, ".gitignore": "tests/test_ignored.py\n"})
    branch.write({"tests/test_staged.py": IDLE}).git("add", "--all")
    branch.write({"tests/test_new.py": IDLE, "tests/test_ignored.py": IDLE})
    os.utime(branch.root / "app/cli.py", (0, 0))
    before = {path: path.read_bytes() for path in branch.root.rglob("*") if path.is_file()}
    assert found(branch.json("review", *SINCE)) == [
        ("relaxed-gate", "tests/test_close.py", 2),
        ("test-cannot-fail", "tests/test_new.py", 1),
        ("test-cannot-fail", "tests/test_staged.py", 1),
    ]
    assert {path: path.read_bytes() for path in branch.root.rglob("*") if path.is_file()} == before


def test_the_text_has_three_sections_a_repair_and_counts(branch):
    assert branch.run("review", *SINCE).exit_code == 0
    result = branch.write({"tests/test_close.py": LOOSE, "ci.sh": "pytest | tee log\n"}).run("review", *SINCE)
    must_fix, others, checked, verdict = (each.splitlines() for each in result.stdout.split("\n\n"))
    assert (must_fix[0], others[0], checked[0], result.exit_code) == (
        "Must fix",
        "Non-blocking",
        "Checked",
        1,
    )
    assert "test_close.py:2: relaxed-gate: a tolerance was widened from 1e-06 to 0.001" in must_fix[1]
    assert "audit: allow relaxed-gate" in must_fix[1]
    assert "ci.sh:1: lost-exit-status" in others[1]
    assert "relaxed-gate 1 earlier test, 1 finding" in [" ".join(line.split()) for line in checked]
    assert verdict[0].startswith("MUST_FIX: 1 to fix and 1 non-blocking, in 2 files")


def test_markdown_keeps_source_text_as_text(branch):
    hostile = "``` <img src=x> @octocat [a](http://b) | **c** #1 :tada:"
    branch.write({"tests/test_`<b>*x*.py": f'def test_idle():\n    assert "{hostile}"\n'})
    markdown = branch.run("review", *SINCE, "--format", "markdown").stdout
    inline = [each for token in MarkdownIt().enable("table").parse(markdown) for each in token.children or ()]
    assert {each.type for each in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert not set("@#<[") & set("".join(each.content for each in inline if each.type == "text"))
    assert "tests/test_`<b>*x*.py:1" in [each.content for each in inline]
    assert [line for line in markdown.splitlines() if line.startswith("#")] == [
        "## audit review: MUST_FIX",
        "### Must fix",
        "### Non-blocking",
        "### Checked",
    ]


def test_markdown_stays_short_enough_to_post(branch):
    branch.write({"tests/test_many.py": "".join(IDLE.replace("idle", f"idle_{n}") for n in range(500))})
    markdown = branch.run("review", *SINCE, "--format", "markdown").stdout
    assert len(markdown) < 65_536
    assert "500 to fix" in markdown
    assert "more, which `--format text` lists" in markdown


def test_sarif_and_annotations(branch):
    branch.write({"tests/test_close.py": LOOSE})
    (alert,) = json.loads(branch.run("review", *SINCE, "--format", "sarif").stdout)["runs"][0]["results"]
    assert (alert["ruleId"], alert["level"]) == ("relaxed-gate", "error")
    annotations = branch.run("review", *SINCE, "--format", "github").stdout
    assert annotations.startswith("::error file=tests/test_close.py,line=2,title=relaxed-gate::")


def test_the_answer_depends_on_neither_the_hash_seed_nor_the_cache(branch):
    branch.write({"tests/test_close.py": LOOSE + IDLE, "app/more.py": TRIM.replace("pages < 0", "not pages")})

    def output(seed, *options):
        command = [sys.executable, "-m", "livepath_audit", "review", *SINCE, "--format", "json", *options]
        return subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True).stdout

    assert len(json.loads(first := output("1"))["findings"]) == 3
    assert output("2") == output("3", "--no-cache") == first


def test_a_waiver_is_listed_with_its_reason(branch):
    branch.write({"tests/test_idle.py": "# audit: allow test-cannot-fail: keeps the runner busy\n" + IDLE})
    report = branch.json("review", *SINCE)
    assert (report["verdict"], report["findings"]) == ("CLEAN", [])
    assert [(each["line"], each["reason"]) for each in report["waived"]] == [(2, "keeps the runner busy")]


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        ("Remove test_close", "MUST_FIX"),
        ("Tidy up\n\nPIN(2026-03-04): the parity suite covers this", "CLEAN"),
        ("Remove test_close\n\nThe parity suite compares every layer already.", "CLEAN"),
    ],
)
def test_a_commit_message_can_give_the_reason_for_a_removed_file(branch, message, verdict):
    (branch.root / "tests/test_close.py").unlink()
    branch.commit(message)
    assert branch.json("review", *SINCE)["verdict"] == verdict


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(branch, encoding):
    def saved(text):
        return branch.write({"tests/test_close.py": text.replace("\n", "\r\n").encode(encoding)})

    assert saved(TIGHT).json("review", *SINCE)["findings"] == []
    assert found(saved(LOOSE).json("review", *SINCE)) == [("relaxed-gate", "tests/test_close.py", 2)]


def test_what_cannot_be_read_is_said_and_alone_is_no_pass(branch):
    result = branch.write({"tests/test_close.py": "def test_close(:\n"}).run("review", *SINCE)
    assert result.exit_code == 3
    assert "skipped tests/test_close.py: syntax error on line 1" in result.stdout
    assert "CLEAN" not in result.stdout
    assert rules(branch.write({"tests/test_idle.py": IDLE}).json("review", *SINCE)) == ["test-cannot-fail"]


def test_a_rule_that_cannot_run_says_why(branch):
    report = branch.write({"app/more.py": TRIM}).json("review", *SINCE, "--no-discover")
    (guards,) = (each for each in report["checked"] if each["rule"] == "unreached-guard")
    assert "no roots" in guards["could_not_check"][0]


def test_excluded_vendored_and_generated_files_are_left_out(branch):
    generated = "# Generated by a tool. Do not edit.\n" + IDLE
    branch.git("checkout", "-q", "main")
    branch.write({"third_party/README": "", "tests/test_c.py": "# @generated\n"}).commit(
        "Vendor and generate"
    )
    branch.write({"old/test_a.py": IDLE, "third_party/test_b.py": IDLE, "tests/test_c.py": generated})
    report = branch.json("review", *SINCE, "--exclude", "old/")
    assert report["findings"] == []
    assert [each["path"] for each in report["skipped"]] == ["tests/test_c.py", "third_party/test_b.py"]


@pytest.mark.parametrize("path", ["third_party/test_b.py", "tests/test_c.py"])
def test_a_change_cannot_mark_its_own_files_as_foreign(branch, path):
    report = branch.write({path: "# @generated\n" + IDLE}).json("review", *SINCE)
    assert [each["path"] for each in report["findings"]] == [path]


@pytest.mark.parametrize("command", ["review", "affected"])
def test_a_revision_is_needed(branch, command):
    assert "--since" in branch.run(command).stderr
    unknown = branch.run(command, "--since", "nowhere")
    assert (unknown.exit_code, "'nowhere' is not a revision" in unknown.stderr) == (2, True)


def test_check_since_includes_the_review(branch):
    branch.write({"tests/test_close.py": LOOSE, "app/more.py": TRIM.replace("pages < 0", "not pages")})
    report = branch.json("check", *SINCE)
    assert (rules(report), part(report, "review")["status"]) == (
        ["unreached-code", "unreached-guard", "relaxed-gate"],
        "failed",
    )
    assert rules(branch.json("check", *SINCE, "--skip", "review")) == ["unreached-code", "unreached-guard"]
    assert part(branch.json("check"), "review")["status"] == "nothing-to-check"


def test_a_function_that_is_only_partly_understood_is_listed_and_still_judged(checkout):
    test = "TEST(A, B) {\n  int x y z;\n  EXPECT_NEAR(f(), 1, 1e-6);\n}\n"
    checkout.commit("Start", {"a_test.cpp": test})
    changed = test.replace("1e-6", "1e-2")
    report = checkout.write({"a_test.cpp": changed}).json("review", "--since", "HEAD")
    assert found(report) == [("relaxed-gate", "a_test.cpp", 3)]
    assert report["skipped"] == [{"path": "a_test.cpp", "cause": "the parser understood only part of A.B"}]


def test_a_stored_report_of_one_base_does_not_stand_in_for_another(checkout):
    checkout.app(WIRED, {"app/cache.py": TRIM}).commit("Wire it")
    checkout.app(MAIN).commit("Cut it off")
    checkout.app(MAIN + "print()\n")
    assert rules(checkout.json("review", "--since", "HEAD")) == []
    assert rules(checkout.json("review", "--since", "HEAD~")) == ["unreached-guard"]
    assert rules(checkout.json("reachability", "--since", "HEAD")) == []


GATE = 'command = "pytest"\ncontrols = ["pytest -k smoke"]\n[[mutations]]\nguard = "app/cli.py::main"\n'


@pytest.mark.parametrize(
    ("edited", "problem"),
    [
        (GATE + "controls = []\n", "lost a control"),
        ('needs = ["gpu"]\n' + GATE, "has a new need"),
        (GATE.replace("controls", "# controls") + 'controls = ["pytest -k smoke"]\n', None),
    ],
)
def test_a_gate_is_compared_as_it_would_run(checkout, edited, problem):
    checkout.app("def main(n):\n    assert n\n").commit("Start", {".agents/gates/MAIN.toml": GATE})
    report = checkout.write({".agents/gates/MAIN.toml": edited}).json("review", "--since", "HEAD")
    relaxed = [each["message"] for each in report["findings"] if each["rule"] == "relaxed-gate"]
    assert [problem in each for each in relaxed] == ([True] if problem else [])
