"""Opens a tree for the commands that check its records or a change."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from livepath_audit.analysis.indexing import Progress
from livepath_audit.check.part import Context
from livepath_audit.check.scope import notes_on_change
from livepath_audit.cli.common import Request, run
from livepath_audit.errors import UsageError
from livepath_audit.project.config import find_settings
from livepath_audit.project.git import Repository, checkout_of
from livepath_audit.project.tree import open_project
from livepath_audit.review.settings import SettingsChange

T = TypeVar("T")


@contextmanager
def open_context(
    request: Request, since: str | None = None, upstream: Path | None = None, judges_change: bool = True
) -> Iterator[Context]:
    """Opens the tree, and its repository if it has one. `--since` needs one.

    With `judges_change`, the settings are those that judge the change since then, and not simply today's.
    """
    with ExitStack() as stack:
        repository, base, notes = None, None, []
        with suppress(UsageError) if since is None else ExitStack():
            repository = stack.enter_context(Repository(request.path))
        if repository and since is not None:
            base = repository.merge_base(since)
            if judges_change:
                settings = SettingsChange(request.path, repository, base)
                request = replace(request, settings=settings.config)
                notes = [*settings.notes, *notes_on_change(repository, base)]
        project = open_project(request.path, request.config())
        context = Context(project, request.cache(), _silent, repository, base, notes=notes)
        if upstream:
            context.upstream = stack.enter_context(Repository(upstream))
        yield context


def project_around(folder: Path) -> Path:
    """The nearest folder at or above this one that has the audit's settings, or else the checkout's top."""
    top = checkout_of(folder := folder.resolve())
    inside = (each for each in (folder, *folder.parents) if each.is_relative_to(top))
    return next((each for each in inside if find_settings(each)), top)


def _silent(step: str, done: int, total: int) -> None:
    """Ignores progress while no display is open."""


def with_progress(context: Context, job: Callable[[], T]) -> T:
    def watched(progress: Progress) -> T:
        context.progress = progress
        try:
            return job()
        finally:
            context.progress = _silent

    return run(watched)
