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
ACTIONS = ["add", "call", "call", "remove", "move", "shift", "rename", "quiet", "file", "file", "side"]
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
        self.repo, self.random, self.saved = repo, random.Random(seed), {}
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
        texts = {path: "\n".join([HEADER, *blocks, ""]) for path, blocks in self.files.items()}
        for path in self.saved.keys() - texts.keys():
            (self.repo.root / path).unlink()
        self.repo.write({path: text for path, text in texts.items() if text != self.saved.get(path)})
        self.saved = texts

    def edit(self, action):
        choose, path = self.random.choice, self.random.choice(list(self.files))
        blocks = self.files[path]
        at, kind = self.random.randrange(len(blocks)), choose(list(NAMES)[:4])
        old, new = self.random.sample(NAMES[kind], 2)
        match action:
            case "add":
                blocks.insert(at, choose([*self.blocks(9), "def broken(:"]))
            case "call":
                blocks[at] = re.sub(r"\n( +).*$", self.filled(r"\n\1BODY\g<0>"), blocks[at])
            case "remove":
                blocks[at] = ""
            case "move":
                moved, blocks[at] = blocks[at], ""
                self.files[choose(list(self.files))].insert(0, moved)
            case "shift":
                blocks[at] = "# A remark.\n\n" + blocks[at]
            case "rename":
                for each in self.files.values():
                    each[:] = [block.replace(old, new) for block in each]
            case "quiet":  # The file keeps its size and its time of modification.
                before = (self.repo.root / path).stat()
                blocks[:] = [re.sub(r"\bf[a-d]\b", self.filled("FUNC"), block) for block in blocks]
                self.save()
                os.utime(self.repo.root / path, ns=(before.st_atime_ns, before.st_mtime_ns))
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
    for action in [*program.random.sample(ACTIONS, len(ACTIONS)), "shift"]:
        commands = [("graph", "--imports"), ("why", program.filled("app.one.FUNC"))]
        # Any command may be the first to see an edit.
        first = program.random.choice([("reachability",), *commands])
        assert_same_as_cold(repo, *first, "--format", "json")
        report = assert_same_as_cold(repo, "reachability", "--format", "json")
        reports.add(report.stdout if report.exit_code != 2 else "")
        for each in [action, *program.random.sample(ACTIONS, program.random.choice([0, 0, 2]))]:
            program.edit(each)
    assert len(reports) > 4


def test_a_folder_becomes_a_repository_of_its_own(repo):
    repo.app("import app.other.part\ndef main(): pass", {"app/other/part.py": "def unused(): pass"})
    reports = []
    for folder in ("app/other/.git", ".git"):
        reports.append(assert_same_as_cold(repo, "reachability", "--format", "json").stdout)
        (repo.root / folder).mkdir()
    assert assert_same_as_cold(repo, "reachability", "--format", "json").stdout not in reports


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
