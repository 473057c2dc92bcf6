"""npm's scripts, and the test runners that they start."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from livepath_audit.errors import SourceError
from livepath_audit.mutation.toolchains.base import Suite, Toolchain, folders_above, in_folder, text_of
from livepath_audit.project.manifests.npm import Package, parse_json

_RUNNER = re.compile(r"\b(?:vitest|jest|mocha|playwright test|ava|tap|uvu|react-scripts test)\b|\s--test\b")
# These would object to a mutant's text, and so fail before any test has judged it.
_OTHER_CHECK = re.compile(r"(?i)lint|prettier|biome|\bxo\b|\bstandard\b|typecheck|--noEmit|\btsd\b|format")
_CRASH = re.compile(r"\b(?:TypeError|ReferenceError)\b(?![^\n]*\bAssertion)|Maximum call stack")
# What the runners that always use a browser print, and the packages with which any runner may drive one.
_BROWSER_RUNNER = re.compile(r"Running \d+ tests? using|Cypress|Karma|Headless|Chrome:|\bwdio\b")
_DRIVES_A_BROWSER = re.compile(
    r'"(?:playwright(?:-core)?|[\w-]*puppeteer[\w-]*|selenium-webdriver|@vitest/browser[\w-]*)"\s*:'
)
_CONFIGURED = [
    f"{tool}.config.{kind}"
    for tool in ("vitest", "vite", "jest", "playwright")
    for kind in ("ts", "mts", "js", "mjs", "cjs")
]


class JavaScriptToolchain(Toolchain):
    RUNNER_FILES = (
        "package.json",
        "tsconfig.json",
        ".mocharc.json",
        ".mocharc.js",
        ".mocharc.yml",
        *_CONFIGURED,
    )
    RUNNERS = ("npm", "npx", "pnpm", "yarn", "bun", "node", "vitest", "jest", "mocha", "playwright")
    LEAVES_BINARIES = False

    def find_suite(self, root: Path, path: str) -> Suite | None:
        for folder in folders_above(path):
            with suppress(SourceError):
                scripts = Package(folder, parse_json(text_of(root / folder / "package.json"))).scripts
                if command := _test_command(scripts):
                    runs_built = (
                        re.search(r"\b(?:dist|build)/", scripts.get("test", "")) and "build" in scripts
                    )
                    return Suite(
                        in_folder(folder, command), in_folder(folder, "npm run build") if runs_built else None
                    )
        for folder in folders_above(path):
            tests = (
                file
                for each in ("*.test.*js", "test*/*js", "*/*.test.*js")
                for file in (root / folder).glob(each)
            )
            if (root / folder / "package.json").is_file() and any(
                "node:test" in text_of(each) for each in tests
            ):
                return Suite(in_folder(folder, "node --test"))
        return super().find_suite(root, path)

    def runs_unseen(self, root: Path, path: str, output: str) -> bool:
        manifests = (text_of(root / folder / "package.json") for folder in folders_above(path))
        return bool(_BROWSER_RUNNER.search(output)) or any(map(_DRIVES_A_BROWSER.search, manifests))

    def crashed(self, output: str, test: str) -> bool:
        return bool(_CRASH.search(output))


def _test_command(scripts: dict[str, str]) -> str:
    """`npm test`, or only its test runner if it also runs other checks."""
    script = scripts.get("test", "")
    whole = " ".join(scripts.get(each, "") for each in ("pretest", "test", "posttest"))
    if script and "no test specified" not in script and not _OTHER_CHECK.search(whole):
        return "CI=true " * ("react-scripts" in script) + "npm test"
    named = [
        script,
        *(code for name, code in scripts.items() if re.fullmatch(r"test[:-]?(?:unit|run)?|unit|spec", name)),
    ]
    runner = next((step.strip() for code in named for step in code.split("&&") if _RUNNER.search(step)), "")
    return runner and f"npx -c {shlex.quote(runner)}"
