"""The cache of parsed files."""

import pytest

from livepath_audit.analysis import python


@pytest.fixture
def parsed(repo, monkeypatch):
    """The paths that were parsed since the cache was filled."""
    repo.app("from app.util import used\ndef main(): used()", {"app/util.py": "def used(): pass\n"}).report()
    paths, parse = [], python.parse
    monkeypatch.setattr(python, "parse", lambda path, source: paths.append(path) or parse(path, source))
    return paths


def test_a_rerun_parses_only_the_edited_file(repo, parsed):
    repo.write({"app/cli.py": "def main(): pass\n"})
    assert repo.verdicts()["app.util.used"] == "unreached"
    assert parsed == ["app/cli.py"]


def test_no_cache_parses_everything_and_gives_the_same_report(repo, parsed):
    assert repo.report("--no-cache") == repo.report()
    assert len(parsed) == 3


def test_a_damaged_cache_is_rebuilt(repo, parsed, tmp_path):
    before = repo.report()
    for file in (tmp_path / "cache").rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:20])
    assert repo.report() == before
    assert len(parsed) == 3


def test_a_cache_that_cannot_be_written_changes_nothing(repo, parsed, monkeypatch):
    before = repo.report()
    monkeypatch.setenv("XDG_CACHE_HOME", str(repo.root / "app/cli.py"))
    assert repo.report() == before


@pytest.mark.parametrize(
    ("edit", "links"),
    [
        ({"app/util.py": "def used(): pass  # A remark.\n\n# And another.\n"}, 0),
        ({"app/util.py": "# This moves the code.\ndef used(): pass\n"}, 1),
        ({"pyproject.toml": '[project.scripts]\napp = "app.util:used"\n'}, 1),
        ({".agents/audit.toml": "library = true\n"}, 1),
    ],
)
def test_a_report_is_reused_only_while_the_program_is_the_same(repo, parsed, monkeypatch, edit, links):
    linked, link = [], python.link
    monkeypatch.setattr(python, "link", lambda *arguments: linked.append(link(*arguments)))
    report = repo.write(edit).report()
    assert len(linked) == links
    assert report == repo.report("--no-cache")
