"""What `audit fix` removes and leaves. Each patch is applied by git, and the files are compared whole."""

import subprocess
import textwrap

import pytest

MAIN = "def main():\n    pass\n"


def text(code):
    return textwrap.dedent(code).lstrip("\n")


def files(repo):
    found = (each for each in repo.root.rglob("*") if each.is_file() and ".git" not in each.parts)
    return {each.relative_to(repo.root).as_posix(): each.read_bytes() for each in found}


def fixed(repo, *symbols):
    """The files that the patch changes, with their new text. None is a deleted file."""
    before = files(repo)
    result = repo.run("fix", *symbols)
    assert result.exit_code == 0, result.output
    assert files(repo) == before
    if result.stdout_bytes:
        subprocess.run(["git", "apply"], input=result.stdout_bytes, check=True, capture_output=True)
    after = files(repo)
    assert repo.run("fix").stdout == ""
    return {
        path: after[path].decode("latin-1") if path in after else None
        for path in before
        if after.get(path) != before[path]
    }


def reasons(repo, *symbols):
    answer = repo.json("fix", *symbols)
    assert answer["patch"] == ""
    return {each["name"]: each["detail"] for each in answer["kept"]}


def test_a_cluster_goes_with_its_imports_exports_constants_and_files(repo):
    cli = """
        import json, sys
        from typing import TYPE_CHECKING

        from app.util import (
            pad,  # for the report
            used,  # stays
        )

        if TYPE_CHECKING:
            from pathlib import Path

        __all__ = ["main", "report"]
        _WIDTH = 80


        def main():
            used( sys.argv )   # odd layout stays


        # Nobody asks for this.
        def report(path: "Path"):
            from app.tables import table

            return table(pad(json.dumps(path), _WIDTH))
    """
    util = "def pad(text, width):\n    return text\n\n\ndef used(x):\n    return x\n"
    tables = '"""Tables."""\nimport csv\n\ndef table(rows):\n    return csv.writer(rows)\n'
    repo.app(cli, {"app/util.py": util, "app/tables.py": tables})
    assert fixed(repo) == {
        "app/cli.py": text("""
            import sys

            from app.util import (
                used,  # stays
            )

            __all__ = ["main"]


            def main():
                used( sys.argv )   # odd layout stays
        """),
        "app/util.py": "def used(x):\n    return x\n",
        "app/tables.py": None,
    }


@pytest.mark.parametrize(
    ("start", "end", "encoding"),
    [(b"\xef\xbb\xbf", "\r\n", "utf-8"), (b"# coding: latin-1\n", "\n", "latin-1")],
)
def test_every_other_byte_stays(repo, start, end, encoding):
    def saved(*parts):
        return start + "".join(parts).replace("\n", end).encode(encoding)

    live, last = "def main():\n\tprint('é') \n\x0c\n", "X = 1"
    repo.app(saved("import os\n", live, "def spare():\n\treturn os.sep + 'é'\n", last))
    assert fixed(repo)["app/cli.py"].encode("latin-1") == saved(live, last)


def test_an_import_that_registers_something_stays(repo):
    plugin = "from app.registry import HANDLERS\n\nHANDLERS['a'] = 1\nSIZE = 3\n\ndef spare():\n    pass\n"
    cli = (
        "from app import one\nfrom app.two import spare\n\n"
        + MAIN
        + "\ndef old():\n    return one.SIZE, spare()\n"
    )
    one = plugin.partition("\ndef")[0]
    repo.app(cli, {"app/registry.py": "HANDLERS = {}\n", "app/one.py": one, "app/two.py": plugin})
    kept = "from app import one\nfrom app import two as _two  # noqa: F401 (kept for its side effects)\n\n"
    assert fixed(repo) == {"app/cli.py": kept + MAIN, "app/two.py": one}


def test_classes_methods_and_namesakes(repo):
    cli = """
        from app import other

        class Till:
            def open(self):
                return 1

        class Old:
            def __init__(self):
                self.error = Gone()

            def __repr__(self):
                return "old"

        class Gone(Exception):
            pass

        def helper():
            return 2

        def main():
            Till(), other.helper()
    """
    repo.app(cli, {"app/other.py": "def helper():\n    return 3\n"})
    expected = "from app import other\n\nclass Till:\n    pass\n\ndef main():\n    Till(), other.helper()\n"
    assert fixed(repo) == {"app/cli.py": expected}


def test_what_may_be_wanted_is_left_alone(repo):
    cli = """
        import atexit, functools
        SEEN = []
        def note(function):
            SEEN.append(function.__name__)
            return function

        def main():
            print(SEEN)

        @note
        def listed(): pass
        def configured(): pass
        def cited(): pass
        def vendored(): pass
        def owed(): pass
        # audit: allow unreached-code: a host calls it
        def waived(): pass
    """
    owed = "## Owed\n| What | Verdict | Owner |\n|---|---|---|\n| `app/cli.py::owed` | unreached | `A` |\n"
    others = {"jobs.yaml": "on_exit: configured\n", "README.md": "See `app/cli.py::cited`.\n"}
    others |= {".agents/specs/A.md": owed, "old/use.py": "from app.cli import vendored\nvendored()\n"}
    found = reasons(repo.app(cli, others), "--exclude", "old/")
    assert found == {
        "app.cli.listed": "@note may register it; name it to remove it",
        "app.cli.configured": "jobs.yaml:1 may refer to it by name; name it to remove it",
        "app.cli.cited": "README.md:1 cites it; name it to remove it",
        "app.cli.vendored": "old/use.py is not among the audited files",
    }
    assert "-def configured" in repo.run("fix", "configured").stdout
    assert [repo.run("fix", name).exit_code for name in ("owed", "waived", "main", "nothing")] == [2] * 4


def test_a_library_keeps_its_api(repo):
    code = "def api():\n    pass\n\nclass Shape:\n    def _spare(self):\n        pass\n        return 1\n"
    repo.write({"lib/__init__.py": code + "\ndef _old():\n    return 1\n"})
    assert fixed(repo) == {"lib/__init__.py": "def api():\n    pass\n\nclass Shape:\n    pass\n"}


def test_a_program_that_is_also_a_library_keeps_its_api(repo):
    repo.app(
        MAIN + "def load():\n    return 1\n", {"README.md": "```python\nfrom app.cli import main\n```\n"}
    )
    assert "offered as a library" in reasons(repo)["app.cli.load"]


def test_nothing_goes_while_a_root_may_be_missing(repo):
    web = "from fastapi import FastAPI\napi = FastAPI()\n\ndef view():\n    return 1\n"
    result = repo.app(MAIN + "def spare():\n    return 1\n", {"app/web.py": web}).run("fix")
    assert (result.exit_code, result.stdout) == (3, "")
    assert "a root is probably missing" in result.stderr


def test_tested_code_goes_only_when_named_and_takes_the_tests_of_nothing_else(repo):
    cli = "def main():\n    return 1\n\ndef draft():\n    return 2\n\ndef mixed():\n    return 3\n"
    tests = """
        from app.cli import draft, main, mixed

        def test_draft():
            assert draft() == 2

        def test_both():
            assert mixed() > main()
    """
    own = "import pytest\nfrom app import cli\n\nclass TestDraft:\n"
    own += "    @pytest.mark.slow\n    def test_it(self):\n        assert cli.draft()\n"
    repo.app(cli, {"tests/test_cli.py": tests, "tests/test_draft.py": own})
    assert set(reasons(repo).values()) == {"tests reach it; name it to remove it"}
    assert reasons(repo, "mixed") == {
        "app.cli.mixed": "tests/test_cli.py:7 calls it, and tests other code too"
    }
    assert repo.run("fix", "mixed").exit_code == 1
    assert fixed(repo, "app/cli.py::draft") == {
        "app/cli.py": "def main():\n    return 1\n\ndef mixed():\n    return 3\n",
        "tests/test_cli.py": "from app.cli import main, mixed\n\n"
        "def test_both():\n    assert mixed() > main()\n",
        "tests/test_draft.py": None,
    }


def test_anchors_follow_their_code(repo):
    spec = "`app/cli.py:4` (`main`), `app/old.py::work`, "
    spec += "[it](../../app/cli.py#L5) and `app/job.py:9-9` (`work`).\r\n"
    cli = "def spare():\n    return 1\n\ndef main():\n    from app.job import work\n    work()\n"
    repo.app(cli, {"app/job.py": "def work():\n    return 1\n", ".agents/specs/A.md": spec.encode()})
    assert fixed(repo)[".agents/specs/A.md"] == (
        "`app/cli.py:1` (`main`), `app/job.py::work`, "
        "[it](../../app/cli.py#L2) and `app/job.py:1-2` (`work`).\r\n"
    )


def test_c_functions_go_with_their_prototypes_and_files(repo):
    main = """
        #include "util.h"
        static const int kSpare = 3;
        static int spare(int n);

        int main() { return used(); }

        /* Nobody calls this. */
        static int spare(int n) {
          return old(n) + kSpare;
        }
    """
    repo.write(
        {
            "CMakeLists.txt": "add_executable(app main.cpp util.cpp old.cpp)\n",
            "main.cpp": main,
            "util.h": "#pragma once\n\nint used();\n// The old way.\nint old(int n);\n",
            "util.cpp": '#include "util.h"\nint used() { return 0; }\n',
            "old.cpp": '#include "util.h"\n\nint old(int n) { return n; }\n',
        }
    )
    assert fixed(repo) == {
        "CMakeLists.txt": "add_executable(app main.cpp util.cpp)\n",
        "main.cpp": '#include "util.h"\n\nint main() { return used(); }\n',
        "util.h": "#pragma once\n\nint used();\n",
        "old.cpp": None,
    }


def test_rust_functions_go_with_their_imports_modules_and_tests(repo):
    main = """
        mod old;
        use old::legacy;
        use std::collections::{BTreeMap, HashMap};

        const SIZE: usize = 2;

        fn main() {
            let _: BTreeMap<u8, u8> = BTreeMap::new();
        }

        /// Not used.
        #[inline]
        fn spare() -> HashMap<u8, u8> {
            legacy();
            HashMap::with_capacity(SIZE)
        }

        #[cfg(test)]
        mod tests {
            use super::*;

            #[test]
            fn is_empty() {
                assert!(spare().is_empty());
            }
        }
    """
    manifest = '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
    repo.write({"Cargo.toml": manifest, "src/main.rs": main, "src/old.rs": "pub fn legacy() {}\n"})
    assert fixed(repo, "spare") == {
        "src/main.rs": "use std::collections::BTreeMap;\n\nfn main() {\n"
        "    let _: BTreeMap<u8, u8> = BTreeMap::new();\n}\n",
        "src/old.rs": None,
    }


USES_ELSEWHERE = {
    "mail/reset.txt": "Dear {{ user.spare() }}",
    "docs/api.rst": ".. autofunction:: app.cli.spare\n",
    "docs/guide.md": "```\n>>> spare()\n```\n",
    ".github/scripts/release.py": "from app.cli import spare\nspare()\n",
    ".hooks/run": "python -c 'import app.cli; app.cli.spare()'\n",
    "large.ipynb": '{"cells": [{"source": ["spare()"], "outputs": ["' + "0" * 3000 + '"]}]}',
    "tests/test_cli.py": "import os\nos.system(\"python -c 'from app.cli import spare'\")\n",
}


@pytest.mark.parametrize("path", USES_ELSEWHERE)
def test_a_use_that_the_analysis_does_not_read_keeps_it(repo, path):
    others = {path: USES_ELSEWHERE[path], ".agents/audit.toml": "max-file-bytes = 2000\n"}
    repo.app(MAIN + "def spare():\n    return 1\n", others)
    subprocess.run("git init -q && git add .", shell=True, check=True)
    assert repo.json("fix")["patch"] == ""


def test_a_name_in_a_sentence_keeps_nothing(repo):
    cli = 'def main():\n    """Unlike spare(), it prints."""\n    print("no spare parts")\n'
    repo.app(cli + "def spare():\n    return 1\n", {"NOTES.md": "Call `spare()` one day.\n"})
    assert fixed(repo) == {"app/cli.py": cli}


def test_a_file_with_a_second_name_is_left_alone(repo):
    cli = "from app import alias, real\ndef main():\n    real.used(), alias.other()\n"
    repo.app(cli, {"app/real.py": "def used():\n    return 1\ndef other():\n    return 2\n"})
    (repo.root / "app/alias.py").symlink_to("real.py")
    assert repo.json("fix")["patch"] == ""


def test_an_import_whose_module_calls_a_namesake_of_a_builtin_stays(repo):
    cli = "from app import defaults\n" + MAIN
    others = {"app/defaults.py": "import store\nstore.set('mode', 1)\nSIZE = 2\n"}
    repo.app(cli + "def spare():\n    return defaults.SIZE\n", others)
    assert fixed(repo) == {"app/cli.py": cli}


def test_each_overload_is_listed_at_its_own_line(repo):
    repo.write({"main.cpp": "int pad(int) { return 1; }\nint pad(char) { return 2; }\nint main() {}\n"})
    assert [each["line"] for each in repo.json("fix")["removed"]] == [1, 2]
