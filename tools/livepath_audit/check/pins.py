"""Checks that each reference implementation is named and pinned, and says whether a gate can run it."""

import os
import re
from collections.abc import Iterator
from datetime import date

from livepath_audit.check.part import Context, Outcome, finding, malformed
from livepath_audit.project.paths import joined
from livepath_audit.records.issues import references
from livepath_audit.records.pins import Pin

_KEYS = ("id", "role", "upstream", "scope", "pin", "pin_label", "pinned_on", "gateable", "evidence")
_MOVING = ("main", "master", "head", "latest", "trunk", "develop", "nightly")


def check_pins(context: Context) -> Outcome:
    oracles, parity = context.pins.oracles, context.pins.parity
    problems = [(pin, *each) for pin in oracles for each in _oracle_problems(context, pin)]
    by_id: dict[str, Pin] = {}
    for pin in oracles:
        first = by_id.setdefault(pin.get("id").lower(), pin)
        if first is not pin and pin.get("id"):
            problems.append((pin, "id", f"{pin.get('id')} is already pinned at {first.path}:{first.line}"))
    primaries = [pin for pin in oracles if pin.is_primary]
    if oracles and not primaries:
        problems.append((oracles[0], "role", "one oracle must be primary, and none is"))
    problems += [
        (pin, "role", f"only one oracle may be primary, and {primaries[0].get('id')} is")
        for pin in primaries[1:]
    ]
    problems += [(pin, *each) for pin in parity for each in _parity_problems(pin, by_id)]
    findings = [
        finding("bad-pin", pin.path, pin.lines.get(key, pin.line), message, f"{pin.get('id')} {key}")
        for pin, key, message in problems
    ]
    return Outcome(len(oracles) + len(parity), "pin", malformed(context.pins.malformed) + findings)


def _oracle_problems(context: Context, pin: Pin) -> Iterator[tuple[str, str]]:
    """The key and the message of each problem in an `oracle-pin` block."""
    yield from (
        (key, f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        for key in pin.values
        if key not in _KEYS
    )
    yield from ((key, f"the pin gives no {key}") for key in _KEYS if not pin.get(key))
    for key, choices in (("role", ("primary", "secondary")), ("gateable", ("yes", "no"))):
        if pin.get(key) and pin.get(key).lower() not in choices:
            yield key, f"{key} is {pin.get(key)!r}, not {' or '.join(choices)}"
    try:
        date.fromisoformat(pin.get("pinned_on") or "2000-01-01")
    except ValueError:
        yield "pinned_on", f"pinned_on is {pin.get('pinned_on')!r}, not a date such as 2026-03-04"
    gateable, evidence = pin.get("gateable").lower(), pin.get("evidence")
    if gateable == "yes" and pin.get("pin") and pin.revision.lower() in ("", *_MOVING):
        yield "pin", f"gateable = yes needs a fixed revision, and pin is {pin.get('pin')!r}"
    if gateable == "yes" and evidence:
        paths = (joined(folder, evidence) for folder in ("", os.path.dirname(pin.path)))
        if not any(
            not path.startswith(("/", "..")) and os.path.exists(context.project.root / path) for path in paths
        ):
            yield "evidence", f"gateable = yes needs evidence in this tree, and {evidence} does not exist"
    if gateable == "no" and evidence and not any(references(evidence)):
        yield "evidence", "gateable = no needs the issue that owes the gate, as evidence = #N"


def _parity_problems(pin: Pin, oracles: dict[str, Pin]) -> Iterator[tuple[str, str]]:
    if not pin.commits:
        yield "", "a parity pin needs a line such as `upstream_commit = HASH`"
    yield from ((key, f"{key} is empty") for key, value in pin.values.items() if not value)
    for name, commit in pin.commits.items():
        other = oracles[name].revision.lower() if name in oracles else ""
        if commit and not re.fullmatch(r"[0-9a-fA-F]{7,64}", commit):
            yield f"{name}_commit", f"{name}_commit is {commit!r}, not a commit hash"
        elif re.fullmatch(r"[0-9a-f]{7,64}", other) and other[: len(commit)] != commit.lower()[: len(other)]:
            yield (
                f"{name}_commit",
                f"{name}_commit differs from the pin at {oracles[name].path}:{oracles[name].line}",
            )
