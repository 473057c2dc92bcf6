"""The audit's own settings, and the test runner's, when they select less than they did."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from livepath_audit.errors import SourceError
from livepath_audit.project.manifests.python import PYTEST_FILES, pytest_settings
from livepath_audit.records.registration.arguments import PytestArguments
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit, Span
from livepath_audit.review.settings import SettingsChange
from livepath_audit.syntax.tree import Source

# Options that leave tests out. The registration check follows `-m`, and `gate_files` finds `--deselect`.
_NARROWING = ("-k", "--ignore", "--ignore-glob", "--collect-only", "--co", "--lf", "--last-failed")
_COLLECTION_HOOKS = ("pytest_ignore_collect", "pytest_collection_modifyitems")


def loosened_settings(change: Change) -> Iterator[Hit]:
    settings = SettingsChange(change.project.root, change.repository, change.base)
    for each in settings.loosenings:
        spans = [Span(each.path, line, line) for line in each.lines]
        hit = Hit(each.path, each.lines[0], each.problem, "Restore it", each.key, spans, needs_waiver=True)
        # The first settings of a repository relax nothing, but a waiver on one of them is still in use.
        hit.waivable_anywhere, hit.is_new = each.is_waived, each.is_waived or not settings.are_first
        yield hit


def narrowed_runner(change: Change) -> Iterator[Hit]:
    for file in change.files:
        name = posixpath.basename(file.path)
        if name in PYTEST_FILES and file.after:
            with suppress(SourceError):  # The registration check lists a file that it cannot read.
                yield from _default_options(change, file)
        elif name == "conftest.py" and file.new:
            before = {what for what, _ in _dropped_tests(file.old)} if file.old else set()
            for what, line in _dropped_tests(file.new):
                if what not in before and not _is_added(change, what):
                    yield _hit(file, line, what)


def _default_options(change: Change, file: File) -> Iterator[Hit]:
    old, new = (
        PytestArguments((pytest_settings(file.path, text) or {}).get("addopts", []))
        for text in (file.old_text, file.new_text)
    )
    for flag in _NARROWING:
        for value in new.all(flag):
            if value not in old.all(flag) and not _is_added(change, value):
                lines = list(enumerate(file.new_text.split("\n"), 1))
                found = (n for wanted in (value or flag, "addopts") for n, text in lines if wanted in text)
                yield _hit(file, next(found, 1), f"{flag} {value}".strip())


def _is_added(change: Change, name: str) -> bool:
    """Whether a name means only files that the change adds, which did not run before either."""
    named = [path for path in change.project.files if f"/{name.strip('/')}/" in f"/{path}/"]
    added = {file.path for file in change.files if file.before is None}
    return bool(named) and added.issuperset(named)


def _dropped_tests(conftest: Source) -> Iterator[tuple[str, int]]:
    """What a conftest.py leaves out on every machine, each with its line."""
    for statement in conftest.module.body.children:
        if statement.kind in ("assign", "call") and any("collect_ignore" in n for n in statement.names):
            yield from ((each.text, each.line) for each in statement.find("string"))
    for hook in (each for each in conftest.functions if each.name in _COLLECTION_HOOKS):
        for node in hook.body.children:
            is_cut = node.kind == "assign" and node.children[0].kind == "index" and "items" in node.names
            is_cut = is_cut and not node.children[-1].matches("call", "sorted", "reversed")
            is_all = node.kind == "return" and any(e.matches("constant", "true") for e in node.children)
            if is_all or is_cut or (node.matches("call", "clear") and "items" in node.names):
                yield hook.name, node.line


def _hit(file: File, line: int, what: str) -> Hit:
    problem = f"`{what}` leaves out tests that ran before"
    return Hit(file.path, line, problem, "Let them run", what, [Span(file.path, line, line)])
