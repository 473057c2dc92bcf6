"""After any sequence of edits, a run that uses the cache prints exactly what a cold one does.

Set AUDIT_TEST_SEEDS to try more sequences.
"""

import os
import random
import re

import pytest

from tests.audit.conftest import SCRIPT
from tests.audit.reach.test_programs import PROGRAMS, _files

SEEDS = range(int(os.environ.get("AUDIT_TEST_SEEDS", "4")))
# Names are few, so that an edit often shadows, overrides, breaks or repairs something in another file.
NAMES = {
    "FUNC": ["fa", "fb", "fc", "fd"],
    "CLASS": ["Ka", "Kb", "Kc"],
    "METH": ["ma", "mb", "mc"],
    "VAR": ["va", "vb"],
    "MOD": ["cli", "one", "two", "sub", "sub.leaf"],
}
PATHS = [
    "app/one.py",
    "app/two.py",
    "app/sub/__init__.py",
    "app/sub/leaf.py",
    "app/__init__.py",
    "app/sub.py",
]
STATEMENTS = [
    "FUNC()",
    "FUNC(FUNC)",
    "FUNC(CLASS(), flag=True)",
    "app.MOD.FUNC(x)",
    "CLASS().METH()",
    "x.METH()",
    "x()",
    "x = FUNC()",
    "x = CLASS()",
    "x.VAR = FUNC",
    "x.VAR()",
    "return FUNC",
    "return CLASS()",
    "assert x",
    "if flag: FUNC()",
    "if VAR: FUNC()",
    "if not x: raise ValueError(x)",
    "if os.environ.get('VAR'): FUNC()",
    "with CLASS(): FUNC()",
    "VAR.append(FUNC)",
    "for each in VAR: each()",
    "app.MOD.VAR = True",
    "library.take(CLASS())",
    "library.take(lambda: FUNC())",
    "library.give().METH()",
    "getattr(x, 'm' + flag)()",
    "importlib.import_module('app.MOD').FUNC()",
    "importlib.import_module('app.' + x)",
]
BLOCKS = [
    *["def FUNC(x=None, flag=False):\n    BODY\n    BODY"] * 3,
    "@FUNC\ndef FUNC(x=None, flag=False):\n    BODY",
    "def FUNC(x=None, flag=False):\n    def inner():\n        BODY\n    return inner",
    "class CLASS:\n    def METH(x, flag=False):\n        BODY\n    def __enter__(x, flag=0):\n        BODY",
    "class CLASS(CLASS):\n    def METH(x, flag=False):\n        BODY\n        super().METH()",
    "class CLASS(library.Base):\n    @property\n    def METH(x, flag=False):\n        BODY",
    "from app.MOD import FUNC, CLASS, VAR",
    "from app.MOD import *",
    "import app.MOD",
    "VAR = []",
    "VAR = False",
    "__all__ = ['FUNC', 'CLASS']",
    "FUNC()",
]
HEADER = "import importlib, os, library, app"
ENTRIES = {"app/cli.py": "main", "tests/test_app.py": "test_it"}
SIDE_FILES = [
    ("pyproject.toml", SCRIPT),
    ("pyproject.toml", SCRIPT + 'other = "app.one:fa"\n'),
    (".agents/audit.toml", "library = true\n"),
    (".agents/audit.toml", 'tests = ["app/two.py"]\n'),
    (".agents/audit.toml", "max-flow-lines = 60\n"),
    (".agents/audit.toml", ""),
    ("app/plugins.yaml", "run: app.two.fb\n"),
]


class Program:
    """Random files, each a list of top-level blocks."""

    def __init__(self, repo, seed):
        self.repo, self.random = repo, random.Random(seed)
        self.files = {path: self.blocks() for path in (*ENTRIES, *PATHS[:4])}
        for path, name in ENTRIES.items():
            entry = f"def {name}(x=None, flag=False):" + "\n    BODY" * 6
            self.files[path] += ["from app.one import *\nfrom app.two import *", self.filled(entry)]
        repo.app("")
        self.save()

    def filled(self, template):
        template = re.sub("BODY", lambda _: self.random.choice(STATEMENTS), template)
        return re.sub("|".join(NAMES), lambda found: self.random.choice(NAMES[found[0]]), template)

    def blocks(self, count=7):
        return [self.filled(self.random.choice(BLOCKS)) for _ in range(count)]

    def save(self):
        for path in PATHS:
            (self.repo.root / path).unlink(missing_ok=True)
        self.repo.write({path: "\n".join([HEADER, *blocks, ""]) for path, blocks in self.files.items()})

    def edit(self):
        choose, path = self.random.choice, self.random.choice(list(self.files))
        blocks = self.files[path] = self.files[path] or self.blocks(1)
        at, kind = self.random.randrange(len(blocks)), choose(list(NAMES)[:4])
        old, new = self.random.sample(NAMES[kind], 2)
        match choose(["add", "call", "call", "remove", "move", "shift", "rename", "quiet", "file", "side"]):
            case "add":
                blocks.insert(at, choose([*self.blocks(9), "def broken(:"]))
            case "call":
                blocks[at] = re.sub(r"\n( +).*$", self.filled(r"\n\1BODY\g<0>"), blocks[at])
            case "remove":
                del blocks[at]
            case "move":
                self.files[choose(list(self.files))].insert(0, blocks.pop(at))
            case "shift":
                blocks[at] = "# A remark.\n\n" + blocks[at]
            case "rename":
                for each in self.files.values():
                    each[:] = [block.replace(old, new) for block in each]
            case "quiet":  # The file keeps its size and its time of modification.
                file, blocks[at] = self.repo.root / path, blocks[at].replace(old, new)
                if file.exists():
                    before = file.stat()
                    file.write_text("\n".join([HEADER, *blocks, ""]))
                    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
                    return
            case "file":
                taken = self.files.pop(choose(PATHS), None)
                if taken is None or choose([True, False]):
                    self.files[choose(PATHS)] = taken or self.blocks()
            case "side":
                self.repo.write(dict([choose(SIDE_FILES)]))
        self.save()


def assert_same_as_cold(repo, *command):
    warm, cold = repo.run(*command), repo.run(*command, "--no-cache")
    assert (warm.exit_code, warm.output) == (cold.exit_code, cold.output)
    return warm


@pytest.mark.parametrize("seed", SEEDS)
def test_random_edits_of_a_random_program(repo, seed):
    program, reports = Program(repo, seed), set()
    for _ in range(12):
        commands = [("graph", "--imports"), ("why", program.filled("app.one.FUNC"))]
        # Any command may be the first to see an edit.
        first = program.random.choice([("reachability",), *commands])
        assert_same_as_cold(repo, *first, "--format", "json")
        report = assert_same_as_cold(repo, "reachability", "--format", "json")
        reports.add(report.stdout if report.exit_code in (0, 1) else "")
        for _ in range(program.random.randint(1, 2)):
            program.edit()
    assert len(reports) > 4


@pytest.mark.parametrize("seed", SEEDS)
def test_lines_removed_from_a_known_program_and_put_back(repo, seed):
    chance = random.Random(seed)
    for title in chance.sample(sorted(PROGRAMS), 4):
        files = _files(title)
        repo.app("", files)
        for path in chance.choices([path for path in files if files[path].strip()], k=2):
            lines = files[path].lstrip("\n").splitlines()
            at = chance.randrange(len(lines))
            lines[at] = re.sub(r"\S.*", "if x:" if lines[at].endswith(":") else "pass", lines[at])
            for text in ("\n".join(lines), files[path]):
                assert_same_as_cold(repo.write({path: text}), "reachability", "--format", "json")
        for path in files:
            (repo.root / path).unlink()
