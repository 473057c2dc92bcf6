"""The file that a command writes its results to. `-` is stdout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

import click


def check_output(source: BinaryIO | None, name: str) -> None:
    """Before the model loads, and without touching what is there."""
    if name == "-":
        return
    if source and os.path.isfile(name) and os.path.samestat(os.fstat(source.fileno()), os.stat(name)):
        raise click.ClickException(f"{name} is the input too, and the results would overwrite it.")
    if not os.path.isdir(os.path.dirname(name) or "."):
        raise click.ClickException(f"Cannot write {name}: its folder does not exist.")


@contextmanager
def opened(name: str, mode: str) -> Iterator[IO[Any]]:
    try:
        with click.open_file(name, mode, encoding=None if "b" in mode else "utf-8") as file:
            yield file
    except BrokenPipeError:  # click ends quietly on it
        raise
    except OSError as error:
        raise click.ClickException(f"Cannot write {name}: {error.strerror}") from error
