"""Which scripts, makefiles and CI jobs really run a test that a plain `pytest` leaves out."""

import json

import pytest

from tests.audit.records.support import check, messages

TEST = "def test_it():\n    assert True\n"
PROJECT = {"pytest.ini": "[pytest]\ntestpaths = tests\n", "tests/test_a.py": TEST, "slow/test_soak.py": TEST}
WORKFLOW = ".github/workflows/ci.yml"
RUN = "pytest slow/test_soak.py"


def job(step, settings=""):
    return {WORKFLOW: f"jobs:\n  test:\n    {settings}\n    steps:\n      - {step}\n"}


def script(code):
    return {"ci.sh": f"#!/bin/bash\n{code}\n"}


RUNS = {
    "step": job(f"run: {RUN}"),
    "folded step": job("run: >\n          pytest -q\n          slow"),
    "conditional step": job(f"{{if: \"false || github.ref == 'main'\", run: {RUN}}}"),
    "matrix": job("run: pytest ${{ matrix.suite }}", "strategy: {matrix: {suite: [tests, slow]}}"),
    "working directory": job("{run: pytest, working-directory: slow}"),
    "action input": job(f"{{uses: a/retry@v3, with: {{command: {RUN}}}}}"),
    "gitlab template": {".gitlab-ci.yml": f".base:\n  script: [{RUN}]\nsoak:\n  extends: .base\n"},
    "merged anchor": {".gitlab-ci.yml": f".base: &base\n  script: [{RUN}]\nsoak:\n  <<: *base\n"},
    "compose": {"compose.yaml": "services:\n  soak:\n    command: [pytest, slow]\n"},
    "image": {"Dockerfile.test": 'FROM python\nENTRYPOINT ["pytest", "-q"]\nCMD ["slow/"]\n'},
    "image build": {"ci/Dockerfile": f"FROM python\nRUN --network=none pip check && \\\n  {RUN}\n"},
    "variable": script('PYTEST="python3 -m pytest"\nSUITE=slow\n$PYTEST "$ROOT/$SUITE"'),
    "loop": script("for file in slow/test_*.py; do python $file; done"),
    "function": script('suite() { pytest -q "$@"; }\nsuite slow'),
    "dispatch": script(f'soak() {{ {RUN}; }}\n"$1"'),
    "argument of a script": script('pytest "$@"') | job("run: bash ci.sh slow"),
    "after a redirection": script("pytest >log slow"),
    "else": script(f"if false; then :; else {RUN}; fi"),
    "after a conditional exit": script(f'[ -z "$SOAK" ] && exit 0\n{RUN}'),
    "container": script(f"docker run --rm image sh -c 'cd /src && {RUN}'"),
    "launcher": script("uv run --group test coverage run -m pytest slow"),
    "no suffix": {".ci/run": f"#!/usr/bin/env sh\n{RUN}\n"},
    "makefile": {"Makefile": "DIRS := tests \\\n  slow\ntest:\n\t@$(BIN)/pytest \\\n\t  $(DIRS)\n"},
    "after a target's variable": {"Makefile": f"all: TITLE=' (with coverage)'\nall: b\n\t{RUN}\n"},
    "brackets in a value": {"Makefile": "ARGS = -k 'not (a or b)' \\\n  slow\nall:\n\tpytest $(ARGS)\n"},
    "nox in newer syntax": {"noxfile.py": "def soak[T](session: T):\n    session.run('pytest', 'slow')\n"},
    "prerequisite": {"Makefile": "soak: slow/test_soak.py\n\tpython $<\n"},
    "make argument": {"Makefile": "test:\n\tpytest $(ARGS)\n"} | job("run: make test ARGS=slow"),
    "tox": {"tox.ini": "[testenv]\ncommands =\n  soak: pytest {posargs:{toxinidir}/slow}\n"},
    "nox": {"noxfile.py": "def soak(session):\n    session.run('pytest', 'slow', *session.posargs)\n"},
    "tox in toml": {"tox.toml": '[env.soak]\ncommands = [["pytest", "slow", {replace = "posargs"}]]\n'},
    "hatch": {"pyproject.toml": '[tool.hatch.envs.soak.scripts]\nall = "pytest {args:slow}"\n'},
    "invoke": {"tasks.py": "def soak(c, args):\n    c.run(f'pytest {args} slow')\n"},
    "make function": {"Makefile": "soak:\n\tpytest $(if $(CI),-q,) $(wildcard slow/test_*.py)\n"},
    "reusable workflow": job("run: pytest ${{ inputs.suite }}")
    | {".github/workflows/soak.yml": "jobs: {soak: {uses: ./ci.yml, with: {suite: slow}}}"},
    "quiet prefix": {"Makefile": "soak:\n\t$(Q)pytest slow\n"},
    "unittest": script("python -m unittest discover -v -s slow"),
    "jenkins": {"Jenkinsfile": f"node {{\n  sh '{RUN}'\n}}\n"},
    "batch": {"test.bat": "@python slow\\test_soak.py\r\n"},
    "saved on windows": {WORKFLOW: job(f"run: {RUN}")[WORKFLOW].replace("\n", "\r\n").encode("utf-16")},
}
RUNS_NOTHING = {
    "comment": script(f"true # {RUN}"),
    "echo": script(f"echo run {RUN}"),
    "string": script(f"usage='\n{RUN}\n'"),
    "here-document": script(f"cat <<END\n{RUN}\nEND"),
    "block comment": script(f": <<'END'\n{RUN}\nEND"),
    "echo after a long pipe": script("ls | sort | python list.py\necho slow/test_soak.py > log"),
    "unknown tool": {"Makefile": "lint:\n\t$(RUFF) check slow/test_soak.py\n"},
    "argument of a lint script": script('ruff check "$@"') | job("run: bash ci.sh slow/test_soak.py"),
    "unittest elsewhere": script("python -m unittest discover -s tests -p 'test_*.py'"),
    "make message": {"Makefile": f"test:\n\t$(info {RUN})\n"},
    "if false": script(f"if false; then\n  {RUN}\nfi"),
    "false and": script(f"false && {RUN}"),
    "true or": script(f"true || {RUN}"),
    "after exit": script(f"exit 0\n{RUN}"),
    "function that nothing calls": script(f"soak() {{ {RUN}; }}\necho soak"),
    "function that only prints": script(f'say() {{ echo "$@"; }}\nsay {RUN}'),
    "linter": script("python -m ruff check slow/test_soak.py; cp slow/test_soak.py /tmp"),
    "only collected": script(f"{RUN} --collect-only"),
    "ignored": script("pytest . --ignore slow/test_soak.py"),
    "deselected": script("pytest slow --deselect=slow/test_soak.py"),
    "another marker": script("pytest slow -m gpu"),
    "coverage source": script("pytest --cov slow"),
    "namesake": script("pytest tests/test_soak.py") | {"tests/test_soak.py": TEST},
    "step name": job(f"{{name: {RUN}, run: pytest}}"),
    "disabled step": job(f"{{if: false, run: {RUN}}}"),
    "disabled job": job(f"run: {RUN}", "if: ${{ false && (a || b) }}"),
    "needs a disabled job": {WORKFLOW: f"jobs:\n a: {{if: false}}\n b: {{needs: a, steps: [run: {RUN}]}}"},
    "path filter": {WORKFLOW: "on: {push: {paths: [slow/test_soak.py]}}\njobs: {a: {steps: [run: pytest]}}"},
    "unused variable": job("run: pytest", f"env: {{command: {RUN}}}"),
    "gitlab template": {".gitlab-ci.yml": f".soak:\n  script: [{RUN}]\n"},
    "gitlab never": {".gitlab-ci.yml": f"soak:\n  script: [{RUN}]\n  rules: [when: never]\n"},
    "make comment": {"Makefile": f"test:\n\t@# {RUN}\n\t@echo {RUN}\n"},
    "make variable": {"Makefile": f"SOAK = {RUN}\ntest:\n\tpytest\n"},
    "make conditional": {"Makefile": f"test:\n\tpytest\nifeq (0,1)\n\t{RUN}\nendif\n"},
    "tox description": {"tox.ini": f"[testenv]\ndescription = {RUN}\n"},
    "nox comment": {"noxfile.py": f"# session.run('{RUN}')\n"},
}


@pytest.mark.parametrize("case", RUNS)
def test_a_command_that_runs_a_test_registers_it(repo, case):
    report = check(repo.write(PROJECT | RUNS[case]), "tests")
    assert (report["findings"], report["skipped"]) == ([], [])


@pytest.mark.parametrize("case", RUNS_NOTHING)
def test_a_mention_does_not_register_a_test(repo, case):
    report = check(repo.write(PROJECT | RUNS_NOTHING[case]), "tests")
    assert ([each["path"] for each in report["findings"]], report["skipped"]) == (["slow/test_soak.py"], [])


MARKED = {
    "pyproject.toml": "[tool.pytest.ini_options]\naddopts = \"-ra -m 'not slow'\"\n",
    "tests/test_mixed.py": f"import pytest\n{TEST}@pytest.mark.slow\ndef test_soak():\n    assert True\n",
    "tests/test_slow.py": f"import pytest\npytestmark = [pytest.mark.slow]\n{TEST}",
}


@pytest.mark.parametrize(
    ("recipe", "unrun"),
    [
        ("pytest -m slow $(ARGS)", []),
        ("pytest -m ''", []),
        ("pytest -o addopts= tests", []),
        ("pytest -m slow tests/test_slow.py", [("tests/test_mixed.py", 5)]),
        ("pytest tests/test_slow.py", [("tests/test_mixed.py", 5), ("tests/test_slow.py", 3)]),
    ],
)
def test_a_marker_that_the_settings_leave_out_needs_a_command_that_selects_it(repo, recipe, unrun):
    report = check(repo.write({**MARKED, "Makefile": f"test-slow:\n\t{recipe}\n"}), "tests")
    assert [(each["path"], each["line"]) for each in report["findings"]] == unrun


@pytest.mark.parametrize(
    ("arguments", "selects"),
    [
        ("tests/test_mixed.py", True),
        ("tests/test_mixed.py::test_soak", False),
        ("tests/test_slow.py", False),
        ("tests/test_slow.py -m slow", True),
        ("tests/test_mixed.py::test_soak -m ''", True),
    ],
)
def test_a_gate_has_the_marker_expression_of_the_settings(repo, arguments, selects):
    gate = f'command = {json.dumps("pytest " + arguments)}\n[[mutations]]\nguard = "app/a.py::f"\n'
    repo.write({**MARKED, "Makefile": "slow:\n\tpytest -m slow\n", ".agents/gates/ROW.toml": gate})
    found = messages(check(repo, "tests"))
    assert not found if selects else "no test matches -m 'not slow', which pyproject.toml adds" in found


@pytest.mark.parametrize("options", ["--doctest-modules", "-o addopts=", "tests/test_odd.py"])
def test_no_command_runs_a_function_that_pytest_does_not_collect(repo, options):
    repo.write({"tests/test_odd.py": "def check_it():\n    assert True\n", **script(f"pytest {options}")})
    assert "none of its functions" in messages(check(repo, "tests"))


def test_a_hook_may_add_the_marker_that_the_settings_ask_for(repo):
    repo.write({"pytest.ini": "[pytest]\naddopts = -m unit\n", "tests/test_a.py": TEST})
    assert "-m 'unit' leaves out test_it" in messages(check(repo, "tests"))
    repo.write({"conftest.py": "from marking import pytest_collection_modifyitems\n"})
    assert check(repo, "tests")["findings"] == []


BOMB = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
CHAIN = "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(5000))


@pytest.mark.parametrize(
    ("path", "text", "cause"),
    [
        (WORKFLOW, f"a0: &a0 {{run: x}}\n{BOMB}", "aliases expand to more than"),
        (WORKFLOW, f"a0: &a0 {{run: x}}\n{CHAIN}", "more than 100 levels"),
        (WORKFLOW, "run: " + "[" * 500_000, "nest"),
        (WORKFLOW, "run: &loop [*loop]", "inside its own anchor"),
        (WORKFLOW, f"steps:\n\t- run: {RUN}", "invalid YAML on line 2"),
        ("ci.sh", "{ " * 5000 + RUN + "; }" * 5000, "more than 100 levels"),
        ("ci.sh", "x=(a " * 20_000, "too many syntax errors"),
    ],
    ids=["alias bomb", "alias chain", "brackets", "cycle", "tab", "shell nesting", "shell errors"],
)
def test_a_file_that_cannot_be_read_is_listed_and_registers_nothing(repo, path, text, cause):
    report = check(repo.write({**PROJECT, path: text}), "tests")
    (skipped,) = report["skipped"]
    assert (skipped["path"], cause in skipped["cause"], len(report["findings"])) == (path, True, 1)
