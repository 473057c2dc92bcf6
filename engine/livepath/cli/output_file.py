"""The file that a command writes its results to. `-` is stdout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO

import click


def check_output(source: BinaryIO | None, name: str) -> None:
    """Checks the output path before the model loads, without touching an existing file."""
    if name == "-":
        return
    if source and os.path.isfile(name) and os.path.samestat(os.fstat(source.fileno()), os.stat(name)):
        raise click.ClickException(f"{name} is the input too, and the results would overwrite it.")
    if not os.path.isdir(os.path.dirname(name) or "."):
        raise click.ClickException(f"Cannot write {name}: its folder does not exist.")


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    with reporting_write_errors(name), click.open_file(name, "wb") as file:
        yield file


@contextmanager
def reporting_write_errors(name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # click ends quietly on it
        raise
    except OSError as error:
        raise click.ClickException(f"Cannot write {name}: {error.strerror}") from error
