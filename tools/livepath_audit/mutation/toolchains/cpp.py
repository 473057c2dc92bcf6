"""CMake, Meson and make, with ctest and the test frameworks of C and C++."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from livepath_audit.mutation.toolchains.base import (
    Suite,
    Toolchain,
    folders_above,
    in_folder,
    only_program,
    text_of,
)

_HAS_TESTS = re.compile(r"(?i)\b(?:enable_testing\s*\(|include\s*\(\s*CTest\b)")
_TEST_OPTION = re.compile(
    r"(?i)\boption\s*\(\s*(\w*(?:BUILD|ENABLE|WITH)_(?:UNIT_?)?TEST(?:S|ING)?|[a-z]+_TESTS?)\b"
)
_CRASH = re.compile(
    r"SEGFAULT|SIG(?:SEGV|FPE|ILL|BUS)|NUMERICAL|ILLEGAL|Segmentation fault|Floating point exception"
    r"|Illegal instruction"
    r"|terminate called|C\+\+ exception with|unexpected exception|THREW exception|Sanitizer"
)
_MOST_NAMED = 200


class CppToolchain(Toolchain):
    RUNNER_FILES = ("CMakeLists.txt", "CMakePresets.json", "CTestCustom.cmake", "meson.build")
    RUNNERS = ("ctest", "cmake", "meson")
    INSTALLS_TO = (("CMAKE_INSTALL_PREFIX", ""),)

    def find_suite(self, root: Path, path: str) -> Suite | None:
        for folder in reversed(list(folders_above(path))):
            lists = text_of(root / folder / "CMakeLists.txt")
            below = (each.parent for each in (root / folder).glob("*/CMakeLists.txt") if lists)
            tested = [
                each
                for each in (root / folder, *below)
                if _HAS_TESTS.search(text_of(each / "CMakeLists.txt"))
            ]
            if tested:
                options = "".join(f" -D{name}=ON" for name in dict.fromkeys(_TEST_OPTION.findall(lists)))
                build = f"cmake -S . -B build/audit{options} && cmake --build build/audit"
                tests = shlex.quote(str("build/audit" / tested[0].relative_to(root / folder)))
                return Suite(
                    in_folder(folder, f"ctest --output-on-failure --test-dir {tests}"),
                    in_folder(folder, build),
                )
            if (root / folder / "meson.build").is_file():
                build = "meson setup --reconfigure build/audit && meson compile -C build/audit"
                return Suite(in_folder(folder, "meson test -C build/audit"), in_folder(folder, build))
        return super().find_suite(root, path)

    def narrowed(self, command: str, tests: Sequence[str]) -> str | None:
        if only_program(command)[:1] != ["ctest"] or len(tests) > _MOST_NAMED:
            return None
        names = "|".join(re.sub(r"[][(){}.*+?^$|\\]", r"\\\g<0>", each) for each in tests)
        return f"{command} --stop-on-failure -R {shlex.quote(f'^({names})$')}"

    def passed_tests(self, output: str) -> list[str]:
        return re.findall(r"^ *\d+/\d+ Test +#\d+: (.+?) \.*\s+Passed", output, re.MULTILINE)

    def crashed(self, output: str, test: str) -> bool:
        verdict = re.search(rf"^\s+\d+ - {re.escape(test)} \((.*)\)", output, re.MULTILINE)
        is_alone = len(re.findall(r"^\s+\d+ - .* \(", output, re.MULTILINE)) < 2
        return bool(_CRASH.search(verdict[1] if verdict and not is_alone else output))
