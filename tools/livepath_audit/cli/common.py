"""What the static commands share: their options, the run itself, progress and output."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click

from livepath_audit.analysis.facts import Facts
from livepath_audit.analysis.indexing import Progress, with_deep_stack
from livepath_audit.analysis.program import Program, require_matches
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.store import Cache, default_cache_dir
from livepath_audit.errors import UsageError
from livepath_audit.project.config import Config, load_config
from livepath_audit.project.tree import Project, open_project

T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])

_QUIET_SECONDS = 1.0
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)


def _stacked(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


output_option = click.option(
    "-o", "--output", type=FILE, help="Write to this file instead of standard output."
)
tree_options = _stacked(
    click.argument("path", type=FOLDER, default="."),
    click.option("--exclude", multiple=True, metavar="GLOB", help="Leave these files out. Repeatable."),
    click.option("--no-cache", is_flag=True, help="Neither read nor write the cache of parsed files."),
    output_option,
)
static_root_options = _stacked(
    click.option(
        "--entry",
        multiple=True,
        metavar="SPEC",
        help="Add a root: pkg.mod:func, file::symbol, a source file or a header. Repeatable.",
    ),
    click.option("--tests", multiple=True, metavar="GLOB", help="These files are tests too. Repeatable."),
    click.option("--no-discover", is_flag=True, help="Use only the roots that you name."),
    click.option("--library", is_flag=True, help="Add the public API to the roots."),
)
root_options = _stacked(
    static_root_options,
    click.option("--observed", type=FILE, help="Upgrade verdicts with a file from `audit trace`."),
)


def format_option(*formats: str) -> Callable[[Command], Command]:
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "form", type=choice, default=formats[0], show_default=True)


@dataclass(frozen=True)
class Request:
    """The options of one static command."""

    path: Path
    exclude: tuple[str, ...] = ()
    no_cache: bool = False
    entry: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    no_discover: bool = False
    library: bool = False

    # The settings to use in place of those in the tree, as for a change that its base judges.
    settings: Config | None = None

    def config(self) -> Config:
        saved = self.settings or load_config(self.path)
        return replace(
            saved,
            entry=tuple(map(self._relative, saved.entry + self.entry)),
            earlier_entry=tuple(map(self._relative, saved.earlier_entry)),
            tests=saved.tests + self.tests,
            exclude=saved.exclude + self.exclude,
            discover=saved.discover and not self.no_discover,
            library=saved.library or self.library,
        )

    def _relative(self, entry: str) -> str:
        """An entry's file may be given from PATH, from the working folder, or in full."""
        file, separator, symbol = entry.partition("::")
        root, file = self.path.resolve(), file.replace("\\", "/")
        for candidate in (root / file, Path(file)):
            if os.path.isfile(candidate) and candidate.resolve().is_relative_to(root):
                return candidate.resolve().relative_to(root).as_posix() + separator + symbol
        return entry

    def cache(self) -> Cache:
        return Cache(None if self.no_cache else default_cache_dir())

    def program(self, progress: Progress, assume_library: bool = True) -> Program:
        return Program(open_project(self.path, self.config()), self.cache(), progress, assume_library)

    def facts(self, progress: Progress, assume_library: bool = True) -> tuple[Project, Facts]:
        program = self.program(progress, assume_library)
        require_matches(program.project, facts := program.facts())
        return program.project, facts

    def analyse(self, progress: Progress) -> Analysis:
        return self.program(progress).analysis()


def run(job: Callable[[Progress], T], is_quiet: bool = False) -> T:
    """Runs an analysis with a progress display, a deep stack and no garbage collection."""
    # The graph is millions of objects that live to the end, so collecting only costs time.
    gc.disable()
    try:
        with nullcontext(lambda *_: None) if is_quiet else _progress() as progress:
            return with_deep_stack(lambda: job(progress))
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _progress() -> Iterator[Progress]:
    """Shows nothing on a short run. After that it shows a bar on a terminal, or one line a step in a log."""
    started, shown = time.monotonic(), ""
    bar: Any = None
    with ExitStack() as stack:

        def report(step: str, done: int, total: int) -> None:
            nonlocal bar, shown
            if time.monotonic() - started < _QUIET_SECONDS * (1 if sys.stderr.isatty() else 5):
                return
            if sys.stderr.isatty():
                bar = bar or stack.enter_context(_new_bar())
                if step != shown:
                    for task in bar.task_ids:
                        bar.remove_task(task)
                    bar.add_task(step, total=total or None)
                bar.update(bar.task_ids[0], completed=done)
            elif step != shown:
                click.echo(f"audit: {step}" + (f" {total} files" if total else ""), err=True)
            shown = step

        yield report


def _new_bar() -> Any:
    from rich import console, progress  # Most runs end before they would need it.

    return progress.Progress(console=console.Console(stderr=True), transient=True)


def emit(text: str, output: Path | None) -> None:
    """Writes a command's result to standard output, or to the file of `-o`."""
    if output is None:
        encoding = sys.stdout.encoding or "utf-8"
        click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False)
        return
    try:
        output.write_text(click.unstyle(text), "utf-8", "backslashreplace")
    except OSError as error:
        raise UsageError(f"-o {output}: {error.strerror}") from error
