"""The output of `livepath generate`. Records finish in any order, and are written in the input's order."""

import fcntl
import json
import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from livepath.cli.output_file import opened, reporting_write_errors


class Results(ABC):
    """A destination for records: a stream, or a file with a journal from which a run can resume."""

    # How many records earlier runs have left.
    earlier_records = 0

    @abstractmethod
    def needs(self, record_id: str) -> bool:
        """Notes the next request, in order, and says whether it has yet to be answered."""

    @abstractmethod
    def add(self, record_id: str, line: bytes) -> None: ...

    @abstractmethod
    def finish(self, has_success: bool) -> None:
        """Called once every request has its record."""


@contextmanager
def open_results(name: str) -> Iterator[Results]:
    is_stream = name == "-" or name.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    if is_stream or (os.path.exists(name) and not os.path.isfile(name)):
        with opened(name) as file:
            stream = _Stream(file)
            try:
                yield stream
            finally:
                stream.write_waiting()
        return
    output = Path(name).resolve()
    path = output.with_name(f"{output.name}.journal")
    # Answers that were private stay so.
    mode = stat.S_IMODE(output.stat().st_mode) if output.exists() else 0o666
    with reporting_write_errors(path), _created(path, "a+b", mode) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"Another run is writing {name}.") from None
        journal = _Journal(file, path, output, mode)
        try:
            yield journal
        finally:
            journal.close()


def _created(path: Path, how: str, mode: int) -> IO[bytes]:
    return open(path, how, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, mode))


class _Stream(Results):
    """A pipe or a terminal gets each record as soon as those before it are written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._unwritten: deque[str] = deque()
        self._waiting: dict[str, bytes] = {}

    def needs(self, record_id: str) -> bool:
        self._unwritten.append(record_id)
        return True

    def add(self, record_id: str, line: bytes) -> None:
        self._waiting[record_id] = line
        while self._unwritten and self._unwritten[0] in self._waiting:
            self._file.write(self._waiting.pop(self._unwritten.popleft()))
        self._file.flush()

    def finish(self, has_success: bool) -> None:
        pass

    def write_waiting(self) -> None:
        """Writes, after an interruption, the records that finished behind an unfinished one."""
        self._file.writelines(self._waiting[each] for each in self._unwritten if each in self._waiting)
        self._file.flush()


class _Journal(Results):
    """Records are appended to a journal beside the output, which is replaced only when all are there."""

    def __init__(self, file: IO[bytes], path: Path, output: Path, mode: int) -> None:
        self._file, self._path, self._output, self._mode = file, path, output, mode
        self._order: list[str] = []
        self._offsets: dict[str, int] = {}
        self._is_copied = False
        file.seek(0)
        offset, line = 0, b"\n"
        for line in file:
            self.earlier_records += 1
            if (record_id := _id_of_success(line)) is not None:
                self._offsets[record_id] = offset
            offset += len(line)
        if not line.endswith(b"\n"):  # the earlier run was killed while it wrote
            file.write(b"\n")

    def needs(self, record_id: str) -> bool:
        self._order.append(record_id)
        return record_id not in self._offsets

    def add(self, record_id: str, line: bytes) -> None:
        self._offsets[record_id] = self._file.seek(0, os.SEEK_END)
        self._file.write(line)
        self._file.flush()

    def finish(self, has_success: bool) -> None:
        if not has_success and self._output.exists() and self._output.stat().st_size:
            click.echo(f"{self._output} was left as it was.", err=True)
            return
        draft = self._path.with_name(f"{self._path.name}.sorted")
        with _created(draft, "wb", self._mode) as file:
            for record_id in self._order:
                self._file.seek(self._offsets[record_id])
                file.write(self._file.readline())
            file.flush()
            os.fsync(file.fileno())
        if self._output.exists():
            shutil.copymode(self._output, draft)
        # A rename, except over a file that is mounted into a container, which can only be copied to.
        shutil.move(draft, self._output)
        self._is_copied = True

    def close(self) -> None:
        if self._is_copied or not self._path.stat().st_size:
            self._path.unlink()
        else:
            click.echo(
                f"The finished records are in {self._path}. Run the command again to resume.", err=True
            )


def _id_of_success(line: bytes) -> str | None:
    """The id of a successful record. A failed or damaged one gives None, so its request is retried."""
    try:
        match json.loads(line):
            case {"id": str(record_id), "error": None}:
                return record_id
    except ValueError:
        pass
    return None
