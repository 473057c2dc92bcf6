"""Pins: the fenced `key = value` blocks that say which revision of a reference implementation we follow."""

import re
from dataclasses import dataclass, field

from livepath_audit.project.git import Repository
from livepath_audit.records.library import Library, Malformed
from livepath_audit.records.markdown import Fence


@dataclass(slots=True)
class Pin:
    path: str
    line: int
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)

    def get(self, key: str) -> str:
        return self.values.get(key, "")

    @property
    def is_primary(self) -> bool:
        return self.get("role").lower() == "primary"

    @property
    def revision(self) -> str:
        return "" if self.get("pin").lower() in ("unpinned", "none", "-", "tbd") else self.get("pin")

    @property
    def commits(self) -> dict[str, str]:
        """A parity pin's `NAME_commit` values, by name."""
        return {
            key.removesuffix("_commit"): value
            for key, value in self.values.items()
            if key.endswith("_commit")
        }


@dataclass(slots=True)
class Pins:
    oracles: list[Pin] = field(default_factory=list)
    parity: list[Pin] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)


def load_pins(library: Library) -> Pins:
    pins = Pins()
    for path in library.records:
        for section in library.sections(path, "(?:oracle|parity)-pin"):
            for fence in section.fences:
                # A README shows the form, with `<placeholders>` for values.
                is_template = re.search(r"(?m)^\s*id\s*=\s*<", fence.content)
                if fence.info in ("oracle-pin", "parity-pin") and not is_template:
                    (pins.oracles if fence.info == "oracle-pin" else pins.parity).append(
                        _read(path, fence, pins)
                    )
    return pins


def _read(path: str, fence: Fence, pins: Pins) -> Pin:
    pin = Pin(path, fence.line)
    for number, line in enumerate(fence.content.split("\n"), fence.line + 1):
        key, equals, value = (part.strip() for part in line.partition("="))
        if not line.strip() or key.startswith("#"):
            continue
        if not equals or not re.fullmatch(r"[\w-]+", key):
            pins.malformed.append(Malformed(path, number, "a pin holds only `key = value` lines"))
        elif key.lower() in pin.values:
            pins.malformed.append(Malformed(path, number, f"{key} is given twice"))
        else:
            pin.values[key.lower()], pin.lines[key.lower()] = (
                re.sub(r"^([\"'`])(.*)\1$", r"\2", value),
                number,
            )
    return pin


def pinned_commit(pins: Pins, upstream: Repository) -> str | None:
    """The first pin that the checkout has: a parity pin, then the primary oracle, then the others."""
    oracles = sorted(pins.oracles, key=lambda pin: not pin.is_primary)
    revisions = [commit for pin in pins.parity for commit in pin.commits.values()]
    revisions += [each for pin in oracles if pin.revision for each in (pin.revision, "v" + pin.revision)]
    return next(filter(None, map(upstream.commit_id, revisions)), None)
