"""Where a Python program starts."""

import pytest

CODE = {"app/__init__.py": "", "app/cli.py": "def main(): _used()\ndef _used(): pass\ndef spare(): pass\n"}
MANIFESTS = {
    "poetry": ("pyproject.toml", '[tool.poetry.scripts]\napp = "app.cli:main"\n'),
    "gui": ("pyproject.toml", '[project.gui-scripts]\napp = "app.cli:main"\n'),
    "setup.cfg": ("setup.cfg", "[options.entry_points]\nconsole_scripts =\n    app = app.cli:main\n"),
    "setup.py": ("setup.py", "setup(entry_points={'console_scripts': ['app=app.cli:main']})\n"),
    "installed": ("app-1.dist-info/entry_points.txt", "[console_scripts]\napp = app.cli:main\n"),
    "__main__": ("app/__main__.py", "from app.cli import main\nmain()\n"),
    "loose script": ("run.py", "from app.cli import main\nif __name__ == '__main__':\n    main()\n"),
}


@pytest.mark.parametrize("kind", MANIFESTS)
def test_roots_are_discovered(repo, kind):
    repo.write({**CODE, MANIFESTS[kind][0]: MANIFESTS[kind][1]})
    assert list(repo.verdicts().values()) == ["production", "production", "unreached"]


def test_a_src_layout_is_named_from_its_packages(repo):
    repo.write({f"src/{path}": text for path, text in CODE.items()})
    repo.write({"pyproject.toml": '[project.scripts]\napp = "app.cli:main"\n'})
    assert repo.report()["roots"] == [
        {"name": "app.cli.main", "path": "src/app/cli.py", "line": 1, "kind": "script"}
    ]


@pytest.mark.parametrize("entry", ["app.cli:spare", "app/cli.py::spare", "./app/cli.py::spare"])
def test_an_entry_adds_a_root_and_no_discover_drops_the_others(repo, entry):
    repo.app("", CODE)
    assert set(repo.verdicts("--entry", entry).values()) == {"production"}
    verdicts = repo.verdicts("--entry", entry, "--no-discover")
    assert list(verdicts.values()) == ["unreached", "unreached", "production"]


def test_an_entry_wins_over_its_folders_role(repo):
    repo.app("", {**CODE, "examples/demo.py": "from app.cli import spare\nspare()\n"})
    assert repo.verdicts()["app.cli.spare"] == "test-only"
    assert repo.verdicts("--entry", "examples/demo.py")["app.cli.spare"] == "production"


def test_the_public_api_is_a_root_only_with_library(repo):
    repo.app("", CODE)
    spare = repo.symbols()["app.cli.spare"]
    assert (spare["verdict"], spare["public"]) == ("unreached", True)
    assert "--library" in repo.run("reachability").stdout
    assert repo.verdicts("--library")["app.cli.spare"] == "production"


def test_library_is_assumed_and_said_when_there_is_no_other_root(repo):
    repo.write(CODE)
    assert "--library is assumed" in repo.run("reachability").stdout
    assert repo.verdicts()["app.cli.spare"] == "production"


@pytest.mark.parametrize(
    ("files", "options"),
    [({}, ()), (CODE, ("--no-discover",)), ({"tests/test_a.py": "def test_a(): pass"}, ())],
)
def test_no_roots_is_never_a_pass(repo, files, options):
    result = repo.write(files).run("reachability", *options)
    assert (result.exit_code, result.stdout) == (3, "")


@pytest.mark.parametrize("option", ["--entry", "--tests", "--exclude"])
def test_an_option_that_matches_nothing_is_named(repo, option):
    result = repo.app("", CODE).run("reachability", option, "app.cli:missing")
    assert result.exit_code == 2
    assert f"{option} 'app.cli:missing' matches no" in result.stderr


def test_tests_and_exclude_change_a_files_part(repo):
    repo.app("", {**CODE, "qa/smoke.py": "from app.cli import spare\ndef test_it(): spare()\n"})
    assert repo.verdicts()["app.cli.spare"] == "unreached"
    assert repo.verdicts("--tests", "qa/**")["app.cli.spare"] == "test-only"
    assert "qa.smoke.test_it" not in repo.verdicts("--exclude", "qa")


@pytest.mark.parametrize(
    ("gathered", "verdict"), [("", "unreached"), ("from lm.model import spare", "production")]
)
def test_a_training_script_makes_an_application_of_a_package_that_gathers_no_api(repo, gathered, verdict):
    repo.write(
        {
            "pyproject.toml": '[project]\nname = "lm"\nversion = "1"\n',
            "lm/__init__.py": gathered,
            "lm/model.py": "def fit(): pass\ndef spare(): pass\n",
            "scripts/base_train.py": "from lm.model import fit\nif __name__ == '__main__':\n    fit()\n",
        }
    )
    assert repo.verdicts()["lm.model.spare"] == verdict


def test_a_file_that_parses_the_command_line_as_it_loads_is_a_script(repo):
    script = "import argparse\nfrom lm.model import fit\nfit(argparse.ArgumentParser().parse_args())\n"
    notes = "import sys\nassert sys.argv[1]\nprint(sys.argv)\n"
    model = "def fit(args): pass\ndef spare(): pass\n"
    repo.write({"lm/__init__.py": "", "lm/model.py": model, "scripts/rl.py": script, "dev/notes.py": notes})
    assert repo.verdicts() == {"lm.model.fit": "production", "lm.model.spare": "unreached"}
    assert repo.findings("unreached-guard") == []
