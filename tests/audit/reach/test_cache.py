"""The cache of parsed files."""

import pytest

from livepath_audit.languages import python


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
