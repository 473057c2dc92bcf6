import os
import subprocess

import pytest

from tests.audit.conftest import Repo

MAIN = "def main():\n    pass\n"
TRIM = """
    def trim(pages):
        if pages < 0:
            raise ValueError("negative")
"""
TRIM_TEST = "from app.cache import trim\n\ndef test_trim():\n    trim(1)\n"
WIRED = "import sys\nfrom app.cache import trim\n\ndef main():\n    trim(len(sys.argv))\n"
OPT_IN = """
    import os, sys
    from app.cache import trim

    def main():
        if os.environ.get("TRIM"):
            trim(len(sys.argv))
"""


class Checkout(Repo):
    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, message, files=None):
        """Commits everything, and returns the commit's id."""
        if not (self.write(files or {}).root / ".git").exists():
            self.git("init", "--quiet", "--initial-branch", "main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--cleanup=whitespace", "--message", message)
        return self.git("rev-parse", "HEAD")

    def shallow_clone(self, *options):
        clone = Checkout(self.root.with_name("shallow"))
        self.git("clone", "--quiet", "--depth", "1", *options, self.root.as_uri(), str(clone.root))
        return clone


def isolate_git(monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


@pytest.fixture
def checkout(repo, monkeypatch):
    isolate_git(monkeypatch)
    return Checkout(repo.root)


@pytest.fixture
def shop(checkout):
    """An application with one guard, which only a test reaches. Nothing is committed yet."""
    return checkout.app(MAIN, {"app/cache.py": TRIM, "tests/test_cache.py": TRIM_TEST})


def owed_table(*rows):
    lines = "".join(f"| {' | '.join(row)} | It is settled |\n" for row in rows)
    return f"## Owed\n| What | Verdict | Owner | Closes when |\n|---|---|---|---|\n{lines}"


DEBT = owed_table(("`app/cache.py::trim`", "test-only", "`KV-TRIM`"))
