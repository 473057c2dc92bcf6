"""Small C++ and Rust programs whose comments say what the report must hold, line by line.

Each function but `main` has a mark: `exact` or `maybe` (production, with that certainty), `live` (production
with either), `needs A B` (opt-in with exactly those settings), `tested` or `dead`. A guard's mark is its kind
and then one of those. A finding's mark is its rule. Semicolons separate the marks of one line.
"""

import re

_VERDICTS = {
    "exact": "production",
    "maybe": "production",
    "live": "production",
    "needs": "opt-in",
    "tested": "test-only",
    "dead": "unreached",
}
_GUARDS = ("refusal", "scope", "call")


def programs_in(folder):
    return {
        f"{file.stem}: {title}": body
        for file in sorted(folder.glob("*.txt"))
        for title, body in re.findall(r"^=== (.+)\n((?:(?!=== ).*\n)*)", file.read_text(), re.MULTILINE)
    }


def files_of(program, first):
    """A line `--- PATH` starts a file, and a line `$ OPTIONS` gives the command's options."""
    options = " ".join(re.findall(r"^\$ (.+)\n", program, re.MULTILINE)).split()
    head, *rest = re.split(r"^--- (.+)\n", re.sub(r"(?m)^\$ .+\n", "", program), flags=re.MULTILINE)
    return ({first: head} if head else {}) | dict(zip(rest[::2], rest[1::2], strict=True)), options


def _mark(entry, wanted):
    if entry["verdict"] == "production":
        mark = "exact" if entry["certainty"] == "exact" else "maybe"
        return "live" if "live" in wanted else mark
    word = next(word for word, verdict in _VERDICTS.items() if verdict == entry["verdict"])
    return " ".join([word, *entry["requires"]])


def mismatches(repo, files, options):
    """The lines on which the report and the marks disagree, as `file:line: code` to what was reported."""
    report = repo.write(files).report(*options)
    assert report["skipped"] == []
    lines = {
        (path, number): line
        for path, text in files.items()
        for number, line in enumerate(text.lstrip("\n").splitlines(), 1)
    }
    wanted = {at: line.partition("  // ")[2] for at, line in lines.items()}
    found = {at: [] for at in lines}
    for symbol in report["symbols"]:
        at = symbol["path"], symbol["line"]
        if symbol["language"] != "python" and (wanted[at] or not re.search(r"\bmain$", symbol["name"])):
            found[at].append(_mark(symbol, wanted[at].partition(";")[0]))
    if any(word in mark.split() for mark in wanted.values() for word in _GUARDS):
        for guard in report["guards"]:
            at = guard["path"], guard["line"]
            found[at].append(f"{guard['kind']} {_mark(guard, wanted[at].rpartition(';')[2])}")
    for finding in report["findings"]:
        if not finding["rule"].endswith(("-guard", "unreached-code")):  # The verdicts already say these.
            found[finding["path"], finding["line"]].append(finding["rule"])
    return {
        f"{at[0]}:{at[1]}: {line.strip()}": "; ".join(found[at])
        for at, line in lines.items()
        if "; ".join(found[at]) != wanted[at]
    }
