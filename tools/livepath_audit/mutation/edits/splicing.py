"""Changes a file's text, and writes it back with the encoding and the line ends that it had."""

import re
from collections.abc import Iterable

from livepath_audit.errors import UsageError
from livepath_audit.mutation.model import Edit, Replace
from livepath_audit.project.text import saved_text
from livepath_audit.syntax.model import Splice, TextFile

_LINE_END = re.compile(r"\r\n?|\n")


def apply_splices(file: TextFile, splices: Iterable[Splice]) -> Edit:
    """Every byte outside the splices stays as it was. A splice that lies inside another is dropped."""
    saved, encoding, mark = saved_text(file.data, file.encoding)
    line_ends = list(_LINE_END.finditer(saved))
    line_starts = [0, *(each.end() for each in line_ends)]
    newline = line_ends[0][0] if line_ends else "\n"

    def position(offset: int) -> int:
        before = file.source[:offset]
        return line_starts[before.count(b"\n")] + len(before.rpartition(b"\n")[2].decode())

    pieces, done = [], 0
    for splice in sorted(splices, key=lambda each: (each.start, each.start < each.end, -each.end)):
        if (start := position(splice.start)) >= done:
            pieces += [saved[done:start], _LINE_END.sub(newline, splice.text)]
            done = position(splice.end)
    try:
        return Edit(file.path, file.data, mark + "".join([*pieces, saved[done:]]).encode(encoding))
    except UnicodeError as error:
        raise UsageError(f"{file.path} is not UTF-8, so the new text cannot be written in it") from error


def with_text(file: TextFile, text: str) -> Edit:
    return apply_splices(file, [Splice(0, len(file.source), text)])


def find_text(file: TextFile, change: Replace, regions: list[tuple[int, int]]) -> Splice:
    """The splice for a replacement. Its old text must occur once in the regions of (first, last) lines."""
    old = _LINE_END.sub("\n", change.old)
    if not old:
        raise UsageError(f"{change.site}: the text to replace is empty")
    # Whole tokens are tried first, so that `<` is not found in `<=`, nor `x` in `max`.
    before, after = (r"\w" if re.match(r"\w", edge) else r"[<>=!&|]" for edge in (old[0], old[-1]))

    def line_start(line: int) -> int:
        return sum(len(each) + 1 for each in file.lines[: line - 1])

    for pattern in map(re.compile, (rf"(?<!{before}){re.escape(old)}(?!{after})", re.escape(old))):
        found = {
            each.start()
            for first, last in regions
            for each in pattern.finditer(file.text, line_start(first), line_start(last + 1))
        }
        if len(found) > 1:
            raise UsageError(f"{change.site}: {old!r} is there {len(found)} times; give more of its context")
        if found:
            start = len(file.text[: found.pop()].encode())
            return Splice(start, start + len(old.encode()), change.new)
    raise UsageError(f"{change.site}: {old!r} is not there")
