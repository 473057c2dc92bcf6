"""cargo, and the test harness that it builds."""

import os
import re
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from livepath_audit.mutation.toolchains.base import (
    Suite,
    Toolchain,
    folders_above,
    in_folder,
    only_program,
    text_of,
)

_MOST_NAMED = 500
_PICKS_TARGETS = re.compile(r"--(?:lib|bins?|tests?|examples?|bench(?:es)?|all-targets|doc)(?:=.*)?")
_CRASH = re.compile(
    r"called `\w+::unwrap\(\)`|attempt to \w+|out of (?:bounds|range)|byte index"
    r"|^Error: |overflow|\(signal: \d+",
    re.MULTILINE,
)
_OUTPUT_VARIABLES = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")


class RustToolchain(Toolchain):
    RUNNER_FILES = ("Cargo.toml", ".cargo/config.toml", ".cargo/config", ".config/nextest.toml")
    RUNNERS = ("cargo",)
    PROBES_NAME_TESTS = True
    INSTALLS_TO = (("CARGO_INSTALL_ROOT", ""),)

    def find_suite(self, root: Path, path: str) -> Suite | None:
        manifests = {
            each: text for each in folders_above(path) if (text := text_of(root / each / "Cargo.toml"))
        }
        if not manifests:
            return super().find_suite(root, path)
        workspace = next((each for each, text in manifests.items() if "[workspace" in text), None)
        folder = next(iter(manifests)) if workspace is None else workspace
        command = in_folder(folder, "cargo test" + " --workspace" * (workspace is not None))
        return Suite(command, f"{command} --no-run")

    def narrowed(self, command: str, tests: Sequence[str]) -> str | None:
        words = only_program(command)
        # A doctest's name has spaces, and the harness cannot select it.
        if words[:2] != ["cargo", "test"] or len(tests) > _MOST_NAMED or any(" " in each for each in tests):
            return None
        if "--" not in words:
            command += " --" if any(map(_PICKS_TARGETS.fullmatch, words)) else " --tests --"
        return f"{command} {shlex.join(['--exact'] * ('--exact' not in words) + list(tests))}"

    def passed_tests(self, output: str) -> list[str]:
        return list(
            dict.fromkeys(re.findall(r"^test (\S+)(?: - should panic)? \.\.\. ok$", output, re.MULTILINE))
        )

    def crashed(self, output: str, test: str) -> bool:
        section = re.search(
            rf"^---- {re.escape(test)} stdout ----$(.*?)^(?:---- |failures:)", output, re.M | re.S
        )
        return bool(_CRASH.search(section[1] if section else output))

    def build_folders(self, root: Path, command: str) -> list[str]:
        named = re.findall(r"(?:--target-dir[= ]|CARGO_TARGET_DIR=)[\"']?(/[^\s\"']+)", command)
        return [each for each in (*named, *_configured_folders(root)) if not Path(each).is_relative_to(root)]

    def variables(self, root: Path, copy: Path, private: Path) -> Mapping[str, str | None]:
        variables = dict(super().variables(root, copy, private))
        if self.build_folders(root, "") or any(name in os.environ for name in _OUTPUT_VARIABLES):
            variables |= dict.fromkeys(_OUTPUT_VARIABLES, str(copy / "target"))
        return variables


def _configured_folders(root: Path) -> list[str]:
    """The build folders that cargo's settings name, for the root or for a crate a little below it."""
    home = Path(os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo"))
    inner = (each for pattern in ("*/.cargo", "*/*/.cargo") for each in root.glob(pattern))
    found = [os.path.abspath(os.environ[name]) for name in _OUTPUT_VARIABLES if os.environ.get(name)]
    for folder in (home, *(each / ".cargo" for each in (root, *root.parents)), *inner):
        for name in ("config.toml", "config"):
            with suppress(tomllib.TOMLDecodeError, AttributeError):
                build = tomllib.loads(text_of(folder / name)).get("build", {})
                values = (build.get(key) for key in ("target-dir", "build-dir"))
                paths = (re.sub(r"\{cargo-cache-home\}", str(home), each) for each in values if each)
                found += [os.path.realpath(folder.parent / each) for each in paths]
    return found
