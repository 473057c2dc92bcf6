"""A change cannot switch off its own check, and what was not read does not pass."""

import json

import pytest

from tests.audit.check.conftest import MAIN, TRIM, WIRED, Checkout
from tests.audit.records.support import SETTINGS, part, rules

SINCE = ("--since", "main")
WAIVER = "# audit: allow relaxed-gate: the plug-in host loads it"
DEAD = {"app/more.py": "def more(n):\n    return n + 1\n"}
LOOSER = [
    'exclude = ["app/more.py"]',
    'tests = ["app/more.py"]',
    'entry = ["app.more:more"]',
    "library = true",
    'entry = ["app/m*.py"]',
    'skip = ["reachability"]',
]
GATE = 'command = "pytest tests"\n[[mutations]]\ncaller = "app/cli.py::main"\ncallee = "trim"\n'


@pytest.fixture
def wired(shop):
    shop.commit("Start", {"app/cli.py": WIRED, SETTINGS: 'fail-on = ["unpassed-parameter"]\n'})
    return shop


def with_line(line):
    return {SETTINGS: f'fail-on = ["unpassed-parameter"]\n{line}\n'}


def outcome(repo, *options):
    result = repo.run("check", "--skip", "gates", "--format", "json", *options)
    return result.exit_code, json.loads(result.stdout)


@pytest.mark.parametrize("line", LOOSER)
def test_a_looser_setting_waits_for_its_reason(wired, line):
    wired.write(DEAD | with_line(f"{line}  # The plug-in host loads it by name."))
    assert rules(wired.json("check", *SINCE, "--skip", "gates")) == ["unreached-code", "relaxed-gate"]
    assert wired.run("reachability", *SINCE).exit_code == 1
    report = wired.write(with_line(f"{WAIVER}\n{line}")).json("check", *SINCE, "--skip", "gates")
    assert (rules(report), [each["new"] for each in report["waived"]]) == ([], [True])


@pytest.mark.parametrize("settings", [{SETTINGS: ""}, with_line("max-flow-lines = 5")])
def test_a_dropped_rule_or_a_lower_limit_is_a_relaxation(wired, settings):
    wired.write({"app/cache.py": TRIM.replace("(pages)", "(pages, hard=False)"), **settings})
    findings = wired.json("check", *SINCE, "--skip", "gates")["findings"]
    assert [each["rule"] for each in findings if each["fails"]] == ["unpassed-parameter", "relaxed-gate"]


def test_an_old_reason_excuses_no_new_item(wired):
    wired.commit("Exclude", {"old.py": MAIN, **with_line(f'{WAIVER}\nexclude = ["old.py"]')})
    wired.write(DEAD | with_line(f'{WAIVER}\nexclude = ["old.py", "app/more.py"]'))
    assert rules(wired.json("check", *SINCE, "--skip", "gates")) == ["unreached-code", "relaxed-gate"]


def test_the_first_settings_relax_nothing_and_do_not_judge_their_own_change(shop):
    shop.commit("Start")
    assert outcome(shop.write({SETTINGS: 'exclude = ["app/cache.py"]'}), *SINCE)[0] == 0
    assert rules(outcome(shop.write({SETTINGS: LOOSER[0], **DEAD}), *SINCE)[1]) == ["unreached-code"]


def test_a_stricter_setting_applies_at_once(wired):
    wired.commit("Exclude", {"app/more.py": "", **with_line(LOOSER[0])})
    assert rules(wired.write(DEAD | with_line("")).json("check", *SINCE, "--skip", "gates")) == [
        "unreached-code"
    ]


@pytest.mark.parametrize("line", ['entry-decorators = ["cache"]', 'entry-bases = ["abc.ABC"]'])
def test_a_new_convention_waits_for_its_reason(wired, line):
    more = "import abc, functools\nclass More(abc.ABC):\n"
    more += "    @functools.cache\n    def plus(self, n):\n        return n\n"
    wired.write({"app/more.py": more} | with_line(line))
    assert rules(wired.json("check", *SINCE, "--skip", "gates")) == ["unreached-code", "relaxed-gate"]
    assert rules(wired.write(with_line(f"{WAIVER}\n{line}")).json("check", *SINCE, "--skip", "gates")) == []


def test_an_entry_may_follow_its_function_but_not_leave_it_behind(wired):
    wired.commit("Add a root", DEAD | with_line(LOOSER[2]))
    assert rules(wired.write(with_line("")).json("check", *SINCE, "--skip", "gates")) == ["unreached-code"]
    wired.write({"app/more.py": "def plus(n):\n    return n + 1\n", **with_line('entry = ["app.more:plus"]')})
    assert outcome(wired, *SINCE)[0] == 0


@pytest.mark.parametrize(
    ("files", "is_relaxed"),
    [
        ({"pytest.ini": "[pytest]\naddopts = -k 'not trim'\n"}, True),
        ({"pytest.ini": "[pytest]\naddopts = -ra -q\n"}, False),
        ({"tests/conftest.py": "collect_ignore_glob = ['test_c*']\n"}, True),
        (
            {"tests/conftest.py": "def pytest_collection_modifyitems(items):\n    items[:] = items[1:]\n"},
            True,
        ),
        (
            {"tests/conftest.py": "def pytest_collection_modifyitems(items):\n    items.sort(key=str)\n"},
            False,
        ),
        ({".agents/gates/A.toml": GATE.replace('"trim"', '"len"')}, True),
        ({".agents/gates/A.toml": GATE.replace("pytest tests", "grep -q 'trim(' app/cli.py")}, True),
        ({".agents/gates/A.toml": GATE.replace("pytest", "pytest -q").replace("::", "::app.cli.")}, False),
    ],
)
def test_a_narrower_runner_or_a_weaker_gate_is_a_relaxation(wired, files, is_relaxed):
    wired.commit("Add a gate", {".agents/gates/A.toml": GATE})
    assert rules(wired.write(files).json("review", *SINCE)) == ["relaxed-gate"] * is_relaxed


@pytest.mark.parametrize(
    "files",
    [
        {"app/more.py": "def broken(:\n"},
        {"app/cli.py": f"<<<<<<< HEAD\n{WIRED}=======\n>>>>>>> other\n"},
        {"web/Limit.java": "class Limit {}\n"},
        {"app/more/CACHEDIR.TAG": "", "app/more/more.py": TRIM},
    ],
)
def test_changed_source_that_was_not_read_is_no_pass(wired, files):
    wired.git("switch", "--quiet", "--create", "topic")
    wired.commit("Change", {"app/__init__.py": "NAME = 1\n", **files})
    exit_code, report = outcome(wired, *SINCE)
    assert (exit_code, report["findings"], wired.run("review", *SINCE).exit_code) == (3, [], 3)
    assert list(files)[-1] in "".join(part(report, "reachability")["could_not_check"])


def test_excluded_source_scripts_and_data_need_no_reading(wired):
    wired.commit("Exclude", {"web/A.java": "", "old.py": "print 1\n", **with_line('exclude = ["web/"]')})
    wired.write({"web/A.java": "1", "run.sh": "ls\n", "a.css": "a {}", "a.json": "{}", ".eslintrc.js": "1"})
    assert (outcome(wired, *SINCE)[0], outcome(wired)[0]) == (0, 3)


def test_a_tracked_file_is_read_although_gitignore_names_it(wired):
    wired.commit("Ignore", {".gitignore": "lib/\n"})
    wired.write({"app/lib/more.py": DEAD["app/more.py"], "app/lib/built.py": TRIM})
    wired.git("add", "--force", "app/lib/more.py")
    assert [each["path"] for each in outcome(wired, *SINCE)[1]["findings"]] == ["app/lib/more.py"]
    wired.commit("Add it")
    assert outcome(wired, *SINCE)[0] == 0


def test_another_worktree_inside_the_checkout_keeps_nothing_alive(wired):
    wired.git("worktree", "add", "--quiet", "trees/other")
    findings = outcome(wired.write({"app/cli.py": MAIN}), *SINCE)[1]["findings"]
    assert {each["path"] for each in findings} == {"app/cache.py"}


def test_a_moved_submodule_is_named_and_its_unused_code_fails_nothing(wired, tmp_path):
    library = Checkout(tmp_path / "library")
    library.commit("Start", {"tool.py": DEAD["app/more.py"]})
    wired.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "ext")
    exit_code, report = outcome(wired, *SINCE)
    assert (exit_code, "The submodule ext has moved" in "".join(report["notes"])) == (0, True)


def test_a_part_of_a_project_does_not_pass_for_the_whole(wired):
    result = wired.run("check", "app")
    assert (result.exit_code, "only a part of the project" in result.stdout) == (3, True)
    assert wired.run("check", "app", "--library").exit_code == 0


def test_a_dirty_tree_and_an_empty_change_are_named(wired):
    assert "Nothing has changed" in wired.run("check", *SINCE).stdout
    wired.commit("Unwire", {"app/cli.py": MAIN})
    result = wired.write({"app/cli.py": WIRED}).run("check", "--since", "HEAD~")
    assert (result.exit_code, "not HEAD, from which it differs in app/cli.py" in result.stdout) == (0, True)


def test_a_gate_in_a_subfolder_is_a_gate(wired):
    wired.write({".agents/gates/app/A.toml": GATE.replace("::main", "::gone")})
    assert rules(wired.json("check", "--only", "gates")) == ["gate-stale"]
