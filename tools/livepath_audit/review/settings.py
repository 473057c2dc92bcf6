"""Which settings judge a change: those of its base, with whatever it makes stricter or gives a reason for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from livepath_audit.errors import UsageError
from livepath_audit.project.config import SETTINGS_FILES, Config, config_from, find_settings, settings_in
from livepath_audit.project.git import Repository
from livepath_audit.project.text import decode
from livepath_audit.syntax.waivers import RELAXED, find_waivers

_LOOSER_WITH_MORE = (
    *("exclude", "tests", "entry", "entry_decorators", "entry_bases"),
    *("skip", "archives", "upstream_paths"),
)
_LOOSER_WITH_FEWER = (
    *("fail_on", "guards", "append_only", "spec_sections", "row_rules"),
    *("commit_rules", "commit_markers", "trailers"),
)
# A pattern of these that matches nothing is an error, so one that was dropped is not put back.
_MUST_MATCH = ("guards", "append_only")
_LOOSER_WHEN_ON = ("library", "discover")
_LOOSER_WHEN_LOWER = ("max_file_bytes", "max_flow_lines", "min_anchors")


@dataclass(frozen=True)
class Loosening:
    """One item or value of a setting that asks for less than the base did."""

    key: str
    value: Any
    problem: str
    path: str
    # The line of the item, and that of its key. A waiver stands on either, or just above.
    lines: tuple[int, int]
    is_waived: bool


class SettingsChange:
    def __init__(self, root: Path, repository: Repository, base: str) -> None:
        found = find_settings(root)
        self._now, self._before = config_from(found), Config()
        earlier = {name: data for name in SETTINGS_FILES if (data := repository.read(base, name)) is not None}
        old = []
        with suppress(UsageError):  # A change that repairs broken settings brings the first usable ones.
            parsed = settings_in({name: decode(data) for name, data in earlier.items()})
            self._before, old = config_from(parsed), parsed
        self.are_first = not old
        self._path, self._text = found[0][:2] if found else (old[0][0] if old else "", "")
        reasons = {each.reason for name, text, _ in old for each in find_waivers(text, name)}
        waivers = (each for each in find_waivers(self._text, self._path) if each.rule == RELAXED)
        self._waivers = [each for each in waivers if each.reason and each.reason not in reasons]
        self._files = repository.tracked
        self.loosenings = list(self._find())

    @property
    def config(self) -> Config:
        """Today's settings, with each loosening undone that has no waiver."""
        values: dict[str, Any] = {}
        for each in (each for each in self.loosenings if not each.is_waived and each.key not in _MUST_MATCH):
            held = values.get(each.key, getattr(self._now, each.key))
            if each.key in _LOOSER_WITH_MORE:
                values[each.key] = tuple(item for item in held if item != each.value)
            elif each.key in _LOOSER_WITH_FEWER:
                values[each.key] = (*held, each.value)
            else:
                values[each.key] = getattr(self._before, each.key)
        return replace(self._now, **values, earlier_entry=self._before.entry)

    @property
    def notes(self) -> list[str]:
        keys = dict.fromkeys(each.key.replace("_", "-") for each in self.loosenings if not each.is_waived)
        note = f"The base's settings judge this change, and not its looser {', '.join(keys)}."
        return [note] if keys else []

    def _find(self) -> Iterator[Loosening]:
        for key in (*_LOOSER_WITH_MORE, *_LOOSER_WITH_FEWER, *_LOOSER_WHEN_ON, *_LOOSER_WHEN_LOWER):
            was, now = getattr(self._before, key), getattr(self._now, key)
            if key in _LOOSER_WITH_MORE:
                yield from (self._at(key, each, f"gains `{each}`") for each in _added(key, was, now))
            elif key in _LOOSER_WITH_FEWER:
                dropped = (each for each in was if each not in now and not self._is_obsolete(key, each))
                yield from (self._at(key, each, f"loses `{each}`") for each in dropped)
            elif key in _LOOSER_WHEN_ON and now and not was:
                yield self._at(key, now, "is switched on")
            elif key in _LOOSER_WHEN_LOWER and now < was:
                yield self._at(key, now, f"is lowered from {was:,} to {now:,}")

    def _is_obsolete(self, key: str, pattern: str) -> bool:
        return key == "append_only" and not self._before.matching(key, pattern, self._files(), False)

    def _at(self, key: str, value: Any, how: str) -> Loosening:
        name, text = key.replace("_", "-"), self._text
        header = re.search(r"(?m)^[ \t]*\[\s*tool\s*\.\s*audit\b", text)
        start = header.start() if header else 0
        written = re.compile(rf"(?m)^[ \t]*(?:tool\.audit\.)?[\"']?{name}\b").search(text, start)
        start = written.start() if written else start
        item = re.compile(rf"[\"']{re.escape(str(value))}[\"']").search(text, start)
        offsets = item.start() if item and key in _LOOSER_WITH_MORE else start, start
        line, first = (text.count("\n", 0, offset) + 1 for offset in offsets)
        # What was removed has no line, so its waiver may stand anywhere in the file.
        is_waived = any(
            key in _LOOSER_WITH_FEWER or not written or each.touches(line, line) or each.touches(first, first)
            for each in self._waivers
        )
        return Loosening(key, value, f"the setting `{name}` {how}", self._path, (line, first), is_waived)


def _added(key: str, was: tuple[str, ...], now: tuple[str, ...]) -> Iterator[str]:
    """The new items. One that takes the place of another, whose code was moved or renamed, is not new."""
    gone = [each for each in was if each not in now]
    for item in (each for each in now if each not in was):
        scope, name = _split(item)
        kin = (
            e for e in gone if _split(e)[1] == name or (key == "entry" and scope and _split(e)[0] == scope)
        )
        if (earlier := next(kin, None)) and "*" not in item:
            gone.remove(earlier)
        else:
            yield item


def _split(item: str) -> tuple[str, str]:
    """What holds a function, and its name. For a path, nothing and its last part."""
    scope, _, name = item.rpartition(":")
    return scope, name.rstrip("/").rpartition("/")[2]
