import gc
import json
import textwrap

import pytest
from click.testing import CliRunner

from livepath_audit.cli import main

SCRIPT = '[project]\nname = "app"\nversion = "1"\n[project.scripts]\napp = "app.cli:main"\n'


class Repo:
    """A tree on disk, and the real `audit` command run in it."""

    def __init__(self, root):
        self.root = root

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = textwrap.dedent(content).lstrip("\n").encode()
            path.write_bytes(content)
        return self

    def app(self, cli, files=None):
        """A package whose console script is `app.cli:main`."""
        return self.write(
            {"pyproject.toml": SCRIPT, "app/__init__.py": "", "app/cli.py": cli, **(files or {})}
        )

    def run(self, *arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def json(self, *arguments):
        result = self.run(*arguments, "--format", "json")
        assert result.exit_code in (0, 1), result.output
        return json.loads(result.stdout)

    def report(self, *options):
        return self.json("reachability", *options)

    def symbols(self, *options):
        return {symbol["name"]: symbol for symbol in self.report(*options)["symbols"]}

    def verdicts(self, *options):
        return {name: symbol["verdict"] for name, symbol in self.symbols(*options).items()}

    def findings(self, rule, *options):
        return [finding for finding in self.report(*options)["findings"] if finding["rule"] == rule]


@pytest.fixture
def repo(tmp_path, monkeypatch):
    root = tmp_path / "repo"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield Repo(root)
    gc.unfreeze()
