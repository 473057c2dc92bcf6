"""`audit check` as a whole: its parts, formats, exit status and `--since`."""

import json
import os
import subprocess
import sys

import pytest

from tests.audit.check.conftest import DEBT, MAIN, TRIM, WIRED
from tests.audit.records.support import SETTINGS, SPEC, found, part, rules

PARTS = [
    "reachability",
    "owed",
    "anchors",
    "matrices",
    "pins",
    "tests",
    "commits",
    "append-only",
    "review",
    "gates",
]
# One fault for each part that judges the tree, beside the shop's dead guard.
FAULTS = {
    SPEC: "`app/cache.py::gone`\n\n## Owed\n- Time it. Unowned.\n",
    ".agents/matrix.md": "| ID | State | Owner |\n|---|---|---|\n| `KV-A` | `ODD` | Ada |\n",
    ".agents/pin.md": "```parity-pin\nvllm_commit = latest\n```\n",
    "tests/pool_checks.py": "def test_it():\n    pass\n",
}
DEAD = ["unreached-code", "unreached-guard"]
RULES = ["unreached-guard", "owed-no-owner", "stale-anchor", "unknown-state", "bad-pin", "unregistered-test"]


def test_each_part_says_how_much_it_checked(shop):
    result = shop.write({SPEC: DEBT}).run("check", "--all")
    assert result.exit_code == 0
    lines = {line.split()[0]: " ".join(line.split()[1:]) for line in result.stdout.splitlines() if line}
    assert lines["reachability"] == "passed 2 functions"
    assert (lines["owed"], lines["anchors"]) == ("passed 1 row", "passed 1 anchor")
    assert (lines["tests"], lines["pins"]) == ("passed 1 test file", "nothing to check 0 pins")
    assert [each["name"] for each in shop.json("check")["parts"]] == PARTS


def test_every_part_runs_and_each_can_be_switched_off(shop):
    shop.write(FAULTS)
    assert (rules(shop.json("check")), shop.run("check").exit_code) == ([*DEAD, *RULES[1:]], 1)
    for name, rule in zip(PARTS, RULES, strict=False):
        assert rules(shop.json("check", "--only", name)) == (DEAD if name == "reachability" else [rule])
        report = shop.json("check", "--skip", name)
        assert (rule in rules(report), part(report, name)["status"]) == (False, "off")
    assert rules(shop.write({SETTINGS: f"skip = {PARTS[1:]}"}).json("check")) == DEAD


def test_a_fault_that_two_parts_meet_is_reported_once(shop):
    shop.write({"app/cli.py": WIRED, SPEC: DEBT.replace("::trim", "::gone")})
    assert rules(shop.json("check")) == ["stale-anchor"]


@pytest.mark.parametrize("options", [("--no-discover",), ("--only", "pins")])
def test_what_was_not_checked_is_no_pass(shop, options):
    result = shop.run("check", *options)
    assert result.exit_code == 3
    assert "not a pass" in result.stdout


@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({SETTINGS: 'library = true\nskip = ["anchor"]'}, f"{SETTINGS}:2: skip has no choice 'anchor'"),
        ({SETTINGS: "library = true\nmatrixes = []"}, f"{SETTINGS}:2: unknown key 'matrixes'"),
        ({SETTINGS: 'library = true\nmatrices = ["x.md"]'}, f"{SETTINGS}:2: matrices 'x.md' matches no file"),
        (
            {SETTINGS: 'library = true\nappend-only = ["x.md"]'},
            f"{SETTINGS}:2: append-only 'x.md' matches no",
        ),
        ({SETTINGS: 'library = true\ntrailers = ["Ticket: ("]'}, f"{SETTINGS}:2: trailers"),
        ({".agents/gates/A.toml": 'command = "pytest"\n[[mutations\n'}, ".agents/gates/A.toml:2"),
    ],
)
def test_a_wrong_setting_is_named_with_its_line(shop, files, place):
    result = shop.write(files).run("check")
    assert result.exit_code == 2
    assert place in result.stderr


@pytest.mark.parametrize("command", ["check", "owed"])
def test_sarif_and_annotations_give_paths_from_the_top_of_the_checkout(shop, command):
    shop.git("init", "--quiet", "..")
    result = shop.run(command, "--format", "sarif")
    *_, alert = json.loads(result.stdout)["runs"][0]["results"]
    place = alert["locations"][0]["physicalLocation"]
    assert (result.exit_code, alert["ruleId"]) == (1, "unreached-guard")
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("repo/app/cache.py", 2)
    assert ", 1 failing" in result.stderr
    assert shop.run(command, "--format", "github").stdout.startswith("::error file=repo/app/cache.py,line=2,")


def test_json_is_the_same_from_run_to_run(shop):
    def output(seed):
        command = [sys.executable, "-m", "livepath_audit", "check", "--format", "json"]
        return subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, capture_output=True).stdout

    shop.write(FAULTS)
    first = output("1")
    assert (json.loads(first)["schema"], rules(json.loads(first))) == (1, [*DEAD, *RULES[1:]])
    assert output("2") == first


def test_since_reports_only_what_got_worse(shop):
    shop.commit("Start", FAULTS)
    shop.git("mv", SPEC, ".agents/specs/KV-MOVED.md")
    for path in ("app/cache.py", ".agents/specs/KV-MOVED.md", ".agents/matrix.md"):
        (shop.root / path).write_text("\n\n" + (shop.root / path).read_text())
    result = shop.run("check", "--since", "main")
    assert (result.exit_code, result.stdout.count(" from before")) == (0, len(RULES))
    shop.write({"app/more.py": TRIM, ".agents/notes.md": "`app/cache.py::gone`"})
    assert found(shop.json("check", "--since", "main")) == [
        ("unreached-code", "app/more.py", 1),
        ("unreached-guard", "app/more.py", 2),
        ("stale-anchor", ".agents/notes.md", 1),
    ]


@pytest.mark.parametrize(
    ("before", "change", "rule"),
    [
        ({"app/cli.py": WIRED}, {"app/cli.py": MAIN}, "unreached-guard"),
        ({SPEC: DEBT}, {SPEC: "# Trim"}, "unreached-guard"),
        ({SPEC: DEBT}, {"app/cli.py": WIRED}, "owed-paid"),
        ({SPEC: "`app/cache.py::trim`"}, {"app/cache.py": ""}, "stale-anchor"),
        ({"pytest.ini": "[pytest]"}, {"pytest.ini": "[pytest]\ntestpaths = app"}, "unregistered-test"),
    ],
)
def test_since_sees_harm_to_files_that_the_change_left_alone(shop, before, change, rule):
    shop.commit("Start", before)
    assert rules(shop.write(change).json("check", "--since", "main", "--skip", "gates")) == (
        DEAD if rule in DEAD else [rule]
    )


def test_since_forgives_an_old_row_that_was_reworded(shop):
    shop.commit("Start", {SPEC: "## Owed\n- Time the cold load. Unowned.\n"})
    shop.write({SPEC: "## Owed\n- Port it. Unowned.\n- Time the first cold load. Unowned.\n"})
    assert found(shop.json("check", "--since", "main")) == [("owed-no-owner", SPEC, 2)]


def test_since_starts_at_the_merge_base(shop):
    base = shop.commit("Start")
    shop.commit("Wire it in on main.", {"app/cli.py": WIRED})
    shop.git("switch", "--quiet", "--create", "topic", base)
    shop.commit("Add a note", {"note.txt": "", SETTINGS: 'commit-rules = ["no-final-period"]'})
    report = shop.json("check", "--since", "main")
    assert (report["since"], report["findings"], part(report, "commits")["checked"]) == (base, [], 1)


def test_since_works_below_the_top_of_the_checkout(shop):
    shop.git("init", "--quiet", "..")
    shop.write(FAULTS).git("add", "--all")
    shop.git("commit", "--quiet", "--message", "Start")
    assert found(shop.write({"app/more.py": TRIM}).json("check", "--since", "HEAD")) == [
        ("unreached-code", "app/more.py", 1),
        ("unreached-guard", "app/more.py", 2),
    ]


@pytest.mark.parametrize("has_tip", [False, True])
def test_a_shallow_clone_that_lacks_the_base_says_so(shop, has_tip):
    base = shop.commit("Start")
    shop.git("switch", "--quiet", "--create", "topic")
    shop.commit("Second")
    shop.commit("Third")
    clone = shop.shallow_clone(*["--no-single-branch"] * has_tip)
    result = shop.run("check", str(clone.root), "--since", "origin/main" if has_tip else base)
    assert result.exit_code == 3
    assert "shallow clone lacks" in result.stderr
    assert "fetch-depth: 0" in result.stderr


def test_since_goes_on_when_a_partial_clone_lacks_a_file(shop):
    shop.commit("Start", {"data.bin": "old"})
    blob = shop.git("rev-parse", "HEAD:data.bin")
    (shop.root / "data.bin").unlink()
    shop.commit("Replace", {"other.bin": "new"})
    (shop.root / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert shop.run("check", "--since", "HEAD~").exit_code == 0


def test_since_needs_a_checkout_and_a_revision(shop):
    outside = shop.run("check", "--since", "main")
    shop.commit("Start")
    unknown = shop.run("check", "--since", "nowhere")
    assert (outside.exit_code, unknown.exit_code) == (2, 2)
    assert "not in a git checkout" in outside.stderr
    assert "--since: 'nowhere' is not a revision" in unknown.stderr


def test_nothing_is_written_to_the_tree_or_to_git_and_no_code_runs(shop):
    def snapshot():
        return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in shop.root.rglob("*") if p.is_file()}

    shop.commit("Start", {**FAULTS, "app/__init__.py": "open('ran', 'w')"})
    shop.commit("Second", {"app/more.py": TRIM})
    os.utime(shop.root / "app/cache.py", (1, 1))  # `git status` and `git diff` would refresh the index.
    before = snapshot()
    for command in (["check", "--since", "HEAD~"], ["owed"], ["status"], ["history", "app.cache.trim"]):
        assert shop.run(*command).exit_code in (0, 1)
    assert snapshot() == before
