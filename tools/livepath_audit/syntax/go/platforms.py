"""A file's build constraint, and whether this machine can meet it."""

import platform
import re

SYSTEMS = (
    r"aix|android|darwin|dragonfly|\w+bsd|hurd|illumos|ios|js|linux|nacl|plan9|solaris|wasip\d|windows|zos"
)
PROCESSORS = r"386|amd64\w*|arm(?:64)?(?:be)?|loong64|mips\w*|ppc\w*|riscv\w*|s390x?|sparc\w*|wasm"
_CONSTRAINT = re.compile(r"(?m)^//go:build (.*)")
_OLD_CONSTRAINT = re.compile(r"(?m)^// \+build (.*)")
_IN_NAME = re.compile(rf"(?:_({SYSTEMS}))?(?:_({PROCESSORS}))?\.go$")


def constraint_of(code: str) -> str:
    """The expression of a file's `//go:build` line, which may be spelt the old way."""
    head = re.split(r"(?m)^package\b", code, maxsplit=1)[0]
    if found := _CONSTRAINT.search(head):
        return found[1].strip()
    lines = (" || ".join(line.replace(",", "&&").split()) for line in _OLD_CONSTRAINT.findall(head))
    return " && ".join(f"({each})" for each in lines)


def is_for_another_platform(path: str, code: str) -> bool:
    """Whether a file's name or constraint keeps it out of every build on this machine."""
    machine = platform.machine().lower()
    here = {platform.system().lower(), {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine), "unix"}

    def is_false(tag: str) -> bool:
        return (
            tag[1:] in here
            if tag[0] == "!"
            else tag not in here and bool(re.fullmatch(f"{SYSTEMS}|{PROCESSORS}", tag))
        )

    constraint, in_name = constraint_of(code), _IN_NAME.search(path)
    options = (re.findall(r"!?[\w.]+", each) for each in constraint.split("||"))
    return any(map(is_false, filter(None, in_name.groups() if in_name else ()))) or (
        "!(" not in constraint and all(any(map(is_false, each)) for each in options)
    )
