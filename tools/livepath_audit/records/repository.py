"""Reading a git repository, without touching its index, its settings or the network."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from livepath_audit.errors import CannotCheck, SourceError, UsageError

UNSHALLOW = "fetch the rest with `git fetch --unshallow`, or `fetch-depth: 0` in actions/checkout"


@dataclass(slots=True, frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    message: str

    @property
    def subject(self) -> str:
        return self.message.strip().partition("\n")[0].strip()


class Repository:
    """The repository around a folder. Paths are relative to that folder."""

    def __init__(self, folder: Path) -> None:
        try:
            import git  # Slow to load, and it fails where git is not installed.
        except ImportError as error:
            raise UsageError("this needs git, which is not installed") from error
        self.folder = folder
        self._git = git.Git(folder.resolve())
        self._git.update_environment(GIT_NO_LAZY_FETCH="1", GIT_OPTIONAL_LOCKS="0", GIT_LITERAL_PATHSPECS="1")
        status, self.prefix, complaint = self._execute(("rev-parse", "--show-prefix"))
        if status:
            said = complaint.strip().partition("\n")[0]
            raise UsageError(f"{folder.resolve()} is not in a git checkout that git will read ({said})")

    def close(self) -> None:
        self._git.clear_cache()

    def ask(self, *arguments: str) -> str | None:
        """What git prints, or None if it fails."""
        status, output, _ = self._execute(arguments)
        return None if status else output

    def run(self, *arguments: str) -> str:
        status, output, error = self._execute(arguments)
        if status:
            raise CannotCheck(f"git {arguments[0]} failed in {self.folder.resolve()}: {error.strip()}")
        return output

    def _execute(self, arguments: tuple[str, ...]) -> tuple[int, str, str]:
        return self._git.execute(["git", *arguments], with_extended_output=True, with_exceptions=False)

    @cached_property
    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def commit_id(self, revision: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def require(self, revision: str, option: str) -> str:
        if commit := self.commit_id(revision):
            return commit
        if self.is_shallow:
            raise CannotCheck(f"{option} {revision}: this shallow clone lacks that commit; {UNSHALLOW}")
        raise UsageError(f"{option}: {revision!r} is not a revision in {self.folder.resolve()}")

    def merge_base(self, revision: str) -> str:
        if base := self.ask("merge-base", self.require(revision, "--since"), "HEAD"):
            return base
        if self.is_shallow:
            raise CannotCheck(f"--since {revision}: this shallow clone lacks the merge base; {UNSHALLOW}")
        raise UsageError(f"--since: {revision!r} shares no history with HEAD")

    def log(self, *arguments: str) -> list[Commit]:
        """Oldest first, and no commit before its parents."""
        plain = ("--no-show-signature", "--no-notes", "--no-follow", "--encoding=UTF-8")
        output = self.run("log", *plain, "-z", "--reverse", "--topo-order", "--format=%H %P%n%B", *arguments)
        records = (record.partition("\n") for record in output.split("\0") if record)
        return [Commit(ids.split()[0], tuple(ids.split()[1:]), message) for ids, _, message in records]

    def files(self, commit: str) -> dict[str, str]:
        """The blob id of each plain file, by path."""
        rows = (row.partition("\t") for row in self.run("ls-tree", "-r", "-z", commit).split("\0"))
        return {path: details.split()[2] for details, _, path in rows if details.startswith("100")}

    def renames(self, old: str, *new: str) -> dict[str, str]:
        """New paths by old path, up to a commit or to the working tree. A partial clone may know of none."""
        listing = ("-r", "-z", "--relative", "--name-status", "-M", "--diff-filter=R")
        fields = (self.ask("diff-tree" if new else "diff-index", *listing, old, *new) or "").split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=False))

    def touched(self, commit: str) -> list[str]:
        """Every path that may differ between a commit and the working tree, with untracked files."""
        tracked = self.run("diff-index", "-z", "--relative", "--name-only", "--no-renames", commit, "--")
        untracked = self.run("ls-files", "-z", "--others", "--exclude-standard")
        return sorted({path for path in f"{tracked}\0{untracked}".split("\0") if path})

    def read(self, commit: str, path: str) -> bytes | None:
        """A file's content at a commit, or None if it has no such file."""
        return self.blob(f"{commit}:{self.prefix}{path}".replace("\n", " "))

    def blob(self, name: str) -> bytes | None:
        try:
            _, kind, _, data = self._git.get_object_data(name)
        except ValueError:
            return None
        return data if kind in ("blob", b"blob") else None


class Revision:
    """The files of one commit, read as those of a project are."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self._commit = repository, commit
        self.files = list(repository.files(commit))

    def read_bytes(self, path: str) -> bytes:
        if (data := self._repository.read(self._commit, path)) is None:
            raise SourceError(f"it cannot be read at {self._commit[:12]}")
        return data
