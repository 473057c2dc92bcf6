"""The audit's own settings, and manifests as people save them."""

import pytest

from tests.audit.conftest import SCRIPT

CLI = "def main(): pass\ndef extra(): pass\n"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("entyr = []", "unknown key 'entyr'; did you mean 'entry'?"),
        ('entry = "app.cli:extra"', "entry must be a list of strings"),
        ('library = "yes"', "library must be true or false"),
        ("max-file-bytes = 0", "max-file-bytes must be a positive whole number"),
        ('fail-on = ["unproven"]', "unknown rule 'unproven'"),
        ('exclude = ["vendor"]', "exclude 'vendor' matches no file"),
        ('guards = ["check_*"]', "guards 'check_*' matches no call"),
    ],
)
def test_a_wrong_setting_is_named_with_its_line(repo, setting, message):
    result = repo.app(CLI, {"pyproject.toml": f"{SCRIPT}[tool.audit]\n{setting}\n"}).run("reachability")
    assert (result.exit_code, result.stdout) == (2, "")
    assert f"pyproject.toml:7: {message}" in result.stderr


def test_malformed_settings_are_named_with_their_line(repo):
    result = repo.app(CLI, {".agents/audit.toml": "library = true\nentry = ]\n"}).run("reachability")
    assert result.exit_code == 2
    assert ".agents/audit.toml" in result.stderr and "line 2" in result.stderr


def test_settings_in_two_places_are_refused(repo):
    repo.app(CLI, {"pyproject.toml": SCRIPT + "[tool.audit]\n", ".agents/audit.toml": ""})
    assert repo.run("reachability").exit_code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_manifest_from_windows_reads_like_a_clean_one(repo, encoding):
    text = f'# café\n{SCRIPT}[tool.audit]\nentry = ["app.cli:extra"]\n'.replace("\n", "\r\n")
    repo.app(CLI, {"pyproject.toml": text.encode(encoding)})
    assert [root["kind"] for root in repo.report()["roots"]] == ["script", "entry"]
