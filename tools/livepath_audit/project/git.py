"""The audit's one way to git.

Nothing here changes the user's index, working tree or git settings, and nothing uses the network. Commands
go straight to the `git` program, which keeps start-up quick. PyDriller is loaded only to walk a history.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from livepath_audit.errors import CannotCheck, SourceError, UsageError

UNSHALLOW = "fetch the rest with `git fetch --unshallow`, or `fetch-depth: 0` in actions/checkout"

# Git sets these for a hook. They would point every command at the hook's repository, wherever it runs.
HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_READ_ONLY = {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
# How the modes of a tree's entries start.
_PLAIN_FILE, _SUBMODULE = "100", "160000"


class GitError(CannotCheck):
    """A git command failed. `reason` is what git said, on one line."""

    def __init__(self, command: str, folder: Path, stderr: str) -> None:
        lines = (line.removeprefix("error: ").removeprefix("fatal: ") for line in stderr.splitlines())
        self.reason = "; ".join(filter(None, lines))
        super().__init__(f"git {command} failed in {folder.resolve()}: {self.reason}")


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES} | _READ_ONLY


def _git(folder: Path, *arguments: str, stdin: bytes = b"", **variables: str) -> str:
    """Runs git in a folder and returns what it printed, without the last newline."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, input=stdin, capture_output=True, env=_environment() | variables
        )
    except OSError as error:
        reason = "git is not installed" if error.filename == "git" else str(error)
        raise GitError(arguments[0], folder, reason) from error
    if done.returncode:
        raise GitError(arguments[0], folder, os.fsdecode(done.stderr))
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(slots=True, frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    author: str
    # When it was committed, in ISO 8601.
    date: str
    message: str

    @property
    def subject(self) -> str:
        return self.message.strip().partition("\n")[0].strip()


class Repository:
    """The repository around a folder. Paths are relative to that folder.

    Reading a file starts a `git cat-file` process, which runs until the `with` block ends.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._cat_file: subprocess.Popen[bytes] | None = None
        try:
            self._prefix = _git(folder, "rev-parse", "--show-prefix")
        except GitError as error:
            raise UsageError(f"{folder.resolve()} is not in a git checkout ({error.reason})") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._cat_file:
            self._cat_file.kill()
            self._cat_file.communicate()
            self._cat_file = None

    def _query(self, *arguments: str) -> str | None:
        """What git prints, or None if it fails."""
        with suppress(GitError):
            return _git(self.folder, *arguments)
        return None

    @cached_property
    def is_shallow(self) -> bool:
        return self._query("rev-parse", "--is-shallow-repository") == "true"

    def commit_id(self, revision: str) -> str | None:
        return self._query("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def require(self, revision: str, option: str) -> str:
        """The commit that a command-line option names."""
        if commit := self.commit_id(revision):
            return commit
        if self.is_shallow:
            raise CannotCheck(f"{option} {revision}: this shallow clone lacks that commit; {UNSHALLOW}")
        raise UsageError(f"{option}: {revision!r} is not a revision in {self.folder.resolve()}")

    def common_ancestor(self, first: str, second: str) -> str | None:
        return self._query("merge-base", first, second)

    def main_branch(self) -> str:
        """What a change here will be merged into: the remote's main branch, the local one, or else HEAD."""
        default = self._query("symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD")
        usual = ("origin/main", "origin/master", "main", "master")
        names = filter(None, [default, *usual, "origin/trunk", "origin/develop", "trunk", "develop"])
        return next((each for each in names if self.common_ancestor(each, "HEAD")), "HEAD")

    def merge_base(self, revision: str) -> str:
        """The commit that `--since REVISION` compares with."""
        if base := self.common_ancestor(self.require(revision, "--since"), "HEAD"):
            return base
        if self.is_shallow:
            raise CannotCheck(f"--since {revision}: this shallow clone lacks the merge base; {UNSHALLOW}")
        raise UsageError(f"--since: {revision!r} shares no history with HEAD")

    def log(self, start: str, end: str, *paths: str) -> list[Commit]:
        """The commits in `start..end`, parents first. With paths, only those that touch one of them."""
        plain = ("--no-show-signature", "--no-notes", "--no-follow", "--encoding=UTF-8", "-z")
        order = ("--reverse", "--topo-order", "--full-history")
        form = "--format=%H %P%n%an%n%cI%n%B"
        output = _git(self.folder, "log", *plain, *order, form, f"{start}..{end}", "--", *paths)
        commits = []
        for record in filter(None, output.split("\0")):
            ids, author, date, message = record.split("\n", 3)
            commit, *parents = ids.split()
            commits.append(Commit(commit, tuple(parents), author, date, message))
        return commits

    def first_parent_history(self, head: str) -> Iterator[Commit]:
        """The commits that lead to `head`, newest first. Each is read only when it is asked for."""
        import git
        import pydriller  # type: ignore[import-untyped]

        class ReadOnlyGit(pydriller.Git):  # type: ignore[misc]
            def _open_repository(self) -> None:
                """PyDriller's own method writes a blame setting into .git/config."""
                self._repo = git.Repo(self.path, search_parent_directories=True)

        reader = ReadOnlyGit(str(self.folder))
        try:
            for each in reader.get_list_commits(head, first_parent=True, reverse=False):
                author, date = each.author.name or "", each.committer_date.isoformat()
                yield Commit(each.hash, tuple(each.parents), author, date, each.msg)
        finally:
            reader.clear()

    def files(self, commit: str) -> dict[str, str]:
        """The blob id of each plain file, by path."""
        entries = self._list_tree(commit)
        return {path: blob for path, (mode, _, blob) in entries if mode.startswith(_PLAIN_FILE)}

    def _list_tree(self, commit: str, *options: str) -> Iterator[tuple[str, list[str]]]:
        for row in _git(self.folder, "ls-tree", "-r", "-z", *options, commit).split("\0"):
            details, _, path = row.partition("\t")
            if path and not {"..", ""} & set(path.split("/")):  # A crafted tree can name a path outside it.
                yield path, details.split()

    def renames(self, old: str, *new: str) -> dict[str, str]:
        """New paths by old path, up to a commit or to the working tree. A partial clone may know of none."""
        listing = ("-r", "-z", "--relative", "--name-status", "-M", "--diff-filter=R")
        fields = (self._query("diff-tree" if new else "diff-index", *listing, old, *new) or "").split("\0")
        return dict(zip(fields[1::3], fields[2::3], strict=False))

    def touched(self, commit: str) -> list[str]:
        """Every path that may differ between a commit and the working tree, with untracked files."""
        listing = ("-z", "--relative", "--name-only", "--no-renames")
        tracked = _git(self.folder, "diff-index", *listing, commit, "--")
        untracked = _git(self.folder, "ls-files", "-z", "--others", "--exclude-standard")
        return sorted({path for path in f"{tracked}\0{untracked}".split("\0") if path})

    def last_change(self, path: str) -> str | None:
        """The commit that gave a file its content, or HEAD if no commit has yet."""
        commit = None if path in self.touched("HEAD") else self._query("log", "-1", "--format=%H", "--", path)
        return (commit or "").strip() or self.commit_id("HEAD")

    def tracked(self) -> list[str]:
        return _git(self.folder, "ls-files", "-z").split("\0")[:-1]

    def uncommitted(self) -> list[str]:
        """The paths in which the working tree differs from HEAD."""
        listing = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--", ".")
        rows = (self._query("status", *listing) or "").split("\0")[:-1]
        return sorted({row[3:].removeprefix(self._prefix) or "." for row in rows})

    def moved_submodules(self, commit: str) -> list[str]:
        """The submodules that are at another commit than a commit records for them."""
        fields = (self._query("diff-index", "-z", "--relative", commit, "--") or "").split("\0")
        rows = zip(fields[::2], fields[1::2], strict=False)
        return [path for details, path in rows if details.split()[1] == _SUBMODULE]

    def read(self, commit: str, path: str) -> bytes | None:
        """A file's content at a commit, or None if it has no such file."""
        name = f"{commit}:{self._prefix}{path}"
        if not name.isprintable():  # `git cat-file` takes one name a line.
            return self.blob(self._query("rev-parse", "--verify", "--quiet", name) or "")
        return self.blob(name)

    def blob(self, name: str) -> bytes | None:
        """A blob's content, or None if the clone does not have it."""
        if self._cat_file is None:
            pipe, command = subprocess.PIPE, ["git", "cat-file", "--batch"]
            self._cat_file = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.DEVNULL,
                env=_environment(),
            )
        requests, replies = self._cat_file.stdin, self._cat_file.stdout
        assert requests and replies
        requests.write(os.fsencode(name) + b"\n")
        requests.flush()
        match replies.readline().split():
            case [_, kind, size] if size.isdigit():
                content = replies.read(int(size) + 1)[:-1]
                return content if kind == b"blob" else None
            case []:  # Git exits when a partial clone lacks the object.
                self.close()
        return None

    def export(self, commit: str, into: Path, max_bytes: int) -> None:
        """Writes the files of a commit into a folder, except links and files that are over a size.

        A submodule that is checked out is written too, at the commit that this one records for it.
        What a partial clone lacks is left out, so a comparison takes it for new and hides nothing.
        """
        for path, (mode, _, name, size) in self._list_tree(commit, "--long"):
            if mode == _SUBMODULE and (self.folder / path / ".git").exists():
                with Repository(self.folder / path) as submodule:
                    if submodule.commit_id(name):
                        submodule.export(name, into / path, max_bytes)
            elif mode.startswith(_PLAIN_FILE) and not (size.isdigit() and int(size) > max_bytes):
                if (content := self.blob(name)) is None:
                    continue
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                (into / path).write_bytes(content)


class Revision:
    """The files of one commit, which are listed and read like those of a project."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self._commit = repository, commit
        self.files = list(repository.files(commit))

    def read_bytes(self, path: str) -> bytes:
        if (data := self._repository.read(self._commit, path)) is None:
            raise SourceError(f"it cannot be read at {self._commit[:12]}")
        return data


def checkout_of(folder: Path) -> Path:
    """The top of the checkout that tracks a folder. It is the folder itself if none does."""
    try:
        top = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitError:
        return folder
    with suppress(GitError):  # The command succeeds only for a folder that is ignored.
        _git(folder, "check-ignore", "--quiet", ".", GIT_LITERAL_PATHSPECS="0")
        return folder
    return top


def hooks_folder(checkout: Path) -> Path | None:
    """None outside a checkout, and where `core.hooksPath` names hooks that are not this clone's own."""
    with suppress(GitError):
        answer = _git(checkout, "rev-parse", "--git-common-dir", "--git-path", "hooks")
        common, hooks = ((checkout / each).resolve() for each in answer.split("\n"))
        return hooks if hooks.parent == common else None
    return None


def tracked_despite_ignores(folder: Path) -> list[str]:
    """The files that git tracks although an ignore file names them. There are none outside a checkout."""
    with suppress(GitError):
        return _git(folder, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard").split("\0")[:-1]
    return []


def path_in_checkout(folder: Path) -> str:
    """What precedes a folder's files in paths from the top of the checkout, which CI services expect.

    Git is not asked, because in a CI container it often refuses a checkout that another user owns.
    """
    folder = folder.resolve()
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    return "".join(f"{name}/" for name in folder.relative_to(top).parts)


def share_history(checkout: Path, copy: Path) -> None:
    """Gives a copy of a checkout a repository of its own, which borrows the original's objects."""
    clone = copy.parent / "borrowed"
    with suppress(GitError):
        _git(copy.parent, "clone", "--quiet", "--shared", "--no-checkout", str(checkout), str(clone))
        (clone / ".git").rename(copy / ".git")
        _git(copy, "remote", "remove", "origin")
        _git(copy, "read-tree", "HEAD")


def apply_patch(folder: Path, patch: bytes, *options: str) -> str:
    """Runs `git apply` on a plain folder, even one that lies inside a checkout."""
    lenient = ("--ignore-whitespace", "--whitespace=nowarn")
    return _git(folder, "apply", *lenient, *options, stdin=patch, GIT_CEILING_DIRECTORIES=str(folder.parent))


def patched_paths(folder: Path, patch: bytes, *options: str) -> list[str]:
    """The files that a patch names. Only the reversed listing has the old side of a rename."""
    listings = (apply_patch(folder, patch, "--numstat", "-z", *options, *way) for way in ([], ["--reverse"]))
    return sorted({row.split("\t", 2)[-1] for listing in listings for row in listing.split("\0")} - {""})
