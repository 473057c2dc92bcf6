"""The one traced baseline of a change: which tests run each of its targets.

Python is traced by the import hook. A compiled file is built once with a probe at each target and a switch
for each mutant, so that no mutant needs a build of its own.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from livepath_audit.mutation.child.probes import add_first, add_probes
from livepath_audit.mutation.counts import failed_to_build
from livepath_audit.mutation.edits.splicing import with_text
from livepath_audit.mutation.load_check import MAKE_MARK, is_other_copy
from livepath_audit.mutation.model import Edit
from livepath_audit.mutation.runner import CommandRunner
from livepath_audit.mutation.scratch import MARKS, ScratchCopy
from livepath_audit.mutation.toolchains import TOOLCHAINS, toolchain_of
from livepath_audit.mutation.toolchains.base import Suite
from livepath_audit.mutation.trial import Observation, Trial
from livepath_audit.syntax.model import Instrumented, ParsedFile, Target
from livepath_audit.syntax.registry import PYTHON, language_of
from livepath_audit.syntax.rewrites import Rewrite

_MOST_BUILDS = 12
# Where rustc, where gcc or clang, and where Go place an error.
_ERROR_PLACE = re.compile(
    r"^error.*\n(?:.*\n)??\s*--> (.+?):(\d+):|^(.+?):(\d+):\d+: (?:fatal )?error|^(\S+\.go):(\d+):",
    re.MULTILINE,
)


@dataclass(eq=False)
class Subject:
    """A target of the change, with what the call graph knows of its function."""

    file: ParsedFile
    target: Target
    function: str
    # The function at which production enters on its way here. Empty if there is none.
    entry: str
    # The names of the tests that can reach it, each with the number of calls on the way.
    reaching: dict[str, int]
    # Whether its result may be kept, so that a test can depend on it without running it.
    may_be_cached: bool


class Trace:
    def __init__(
        self, runner: CommandRunner, scratch: ScratchCopy, suite: Suite, subjects: Sequence[Subject]
    ) -> None:
        self._runner, self._scratch, self._suite = runner, scratch, suite
        self._watch = runner.watches[suite.command]
        self._watch.is_serial = True
        self._python = [each for each in subjects if language_of(each.file.path) is PYTHON]
        self._compiled = [each for each in subjects if language_of(each.file.path) is not PYTHON]
        self._numbers = {each: self._probe(each) for each in subjects}
        # For each compiled target, the rewrites that may still build, each with the number of its switch.
        self._rewrites = self._numbered_rewrites()
        self._refused: set[int] = set()
        self._placed: frozenset[int] = frozenset()
        self._traced_files: set[str] = set()
        self.switched: tuple[Edit, ...] = ()
        for each in self._python:
            for query in (query for rewrite in each.target.rewrites({})[:1] for query in rewrite.queries):
                self._watch.ask(each.file.path, query)
        self.baseline = self._switched_baseline() or runner.baseline(scratch, suite.build, suite.command)
        self._hits: dict[int, set[str]] = defaultdict(set, self.baseline.hits)
        self.tests = list(self.baseline.ended)
        if self.baseline.passed:
            self._name_compiled_tests()
            self._forget_unseen()
            self._trace_unwatched()

    def _probe(self, subject: Subject) -> int:
        start, source = subject.target.trigger.start, subject.file.source
        return self._watch.probe(
            subject.file.path, subject.target.trigger.line, start - source.rfind(b"\n", 0, start) - 1
        )

    def _numbered_rewrites(self) -> dict[Subject, dict[int, Rewrite]]:
        numbered, number = {}, len(self._watch.probes)
        for each in self._compiled:
            rewrites = [
                rewrite for rewrite in each.target.rewrites({}) if rewrite.stand_in not in ("unknown", "trap")
            ]
            numbered[each] = dict(enumerate(rewrites, number))
            number += len(rewrites)
        return numbered

    def hits(self, subject: Subject) -> set[str] | None:
        """The tests that run it, or None if that is not known. A name not in `tests` stands for any test."""
        number = self._numbers[subject]
        is_traced = subject.file.path in self._traced_files or number in self._placed
        return self._hits[number] if is_traced else None

    def rewrites(self, subject: Subject) -> list[tuple[Rewrite, int | None]]:
        """The ways to mutate it that may show something, each with its switch if it has one."""
        if subject not in self._rewrites:
            answers = self._watch.answers(subject.file.path, self.baseline)
            return [(each, None) for each in subject.target.rewrites(answers) if each.stand_in != "unknown"]
        chosen = self._chosen(subject)
        if chosen and self._placed >= chosen.keys():
            return [(rewrite, number) for number, rewrite in chosen.items()]
        return [(each, None) for n, each in self._rewrites[subject].items() if n not in self._refused]

    def other_copy(self, file: ParsedFile) -> str | None:
        """Another copy of a Python file that the command ran, such as an installed one."""
        if (
            str(self._scratch.root / file.path) in self.baseline.events["ran"]
            or language_of(file.path) is not PYTHON
        ):
            return None
        edit = Edit(file.path, file.data, None)
        return next(
            (e for e in sorted(self.baseline.events["ran"]) if is_other_copy(edit, e, self._scratch)), None
        )

    def _chosen(self, subject: Subject) -> dict[int, Rewrite]:
        """The best rewrite that the compiler has not refused, and its first rival."""
        left = [(n, each) for n, each in self._rewrites[subject].items() if n not in self._refused]
        return dict([*left[:1], *[pair for pair in left[1:] if pair[1].is_rival][:1]])

    def _instrumented(self) -> dict[ParsedFile, Instrumented]:
        found = {}
        for file in dict.fromkeys(each.file for each in self._compiled):
            own = [each for each in self._compiled if each.file is file]
            probes = {
                n: each.target.trigger for each in own if (n := self._numbers[each]) not in self._refused
            }
            switches = {n: rewrite.switches for each in own for n, rewrite in self._chosen(each).items()}
            if instrumented := file.instrumented(probes, switches, MARKS):
                found[file] = instrumented
        return found

    def _switched_baseline(self) -> Observation | None:
        """Builds with every probe and switch that the compiler accepts. None if that fails."""
        seconds = 0.0
        for _ in range(_MOST_BUILDS):
            if not (files := self._instrumented()):
                break
            edits = tuple(with_text(file, each.text) for file, each in files.items())
            trial = Trial(edits, watch=self._watch, is_switched=True)
            observed = self._runner.run(self._scratch, self._suite.build, self._suite.command, trial)
            seconds = max(seconds, observed.seconds)
            is_built = observed.rebuilt or not any(toolchain_of(each.path).LEAVES_BINARIES for each in files)
            if observed.passed and is_built:
                self.switched, self._placed = (
                    edits,
                    frozenset().union(*(each.placed for each in files.values())),
                )
                observed = replace(observed, seconds=seconds)
                self._runner.adopt_baseline(self._suite.build, self._suite.command, observed)
                return observed
            is_refused = observed.build_failed or (not observed.passed and failed_to_build(observed.output))
            if not (is_refused and (blamed := self._blamed(files, observed.output))):
                break
            self._refused |= blamed
        self._refused.clear()
        return None

    def _blamed(self, files: dict[ParsedFile, Instrumented], output: str) -> set[int]:
        places = [("".join(each[::2]), int("".join(each[1::2]))) for each in _ERROR_PLACE.findall(output)]
        blamed = {
            each.lines[line]
            for file, each in files.items()
            for path, line in places
            if line in each.lines and path.rpartition("/")[2] == file.path.rpartition("/")[2]
        }
        # An error elsewhere, such as the use of a moved value, is the fault of some stand-in.
        chosen = [pair for subject in self._compiled for pair in self._chosen(subject).items()]
        guesses = ({n for n, each in chosen if each.stand_in == kind} for kind in ("argument", "neutral"))
        return blamed or next(filter(None, guesses), set())

    def _name_compiled_tests(self) -> None:
        for toolchain in TOOLCHAINS.values() if self.switched else ():
            tests = toolchain.passed_tests(self.baseline.output)
            if not (tests and toolchain.narrowed(self._suite.command, tests[:1])):
                continue
            if toolchain.PROBES_NAME_TESTS:
                self.tests = tests
            elif len(tests) > 1 and toolchain.narrowed(self._suite.command, tests):
                self.tests, named = tests, defaultdict(set)
                for test in tests:
                    for number in self._run(Trial(self.switched, tests=(test,), is_switched=True)).hits:
                        named[number].add(test)
                self._hits |= named

    def _forget_unseen(self) -> None:
        """Where no probe of a file left a mark, it may still have run. Only its mutants can then tell."""
        seen = {each.file.path for each in self._compiled if self._hits[self._numbers[each]]}
        for path in {each.file.path for each in self._compiled} - seen:
            if toolchain_of(path).runs_unseen(self._scratch.root, path, self.baseline.output):
                self._placed -= {self._numbers[each] for each in self._compiled if each.file.path == path}

    def _trace_unwatched(self) -> None:
        """Writes the probes into the Python files, for the processes that the hook could not watch."""
        files = {each.file.path: each.file for each in self._python}
        baseline, unwatched = self.baseline, self.baseline.events["unwatched"]
        probed = {path for path in files if str(self._scratch.root / path) in baseline.events["probed"]}
        self._traced_files = probed | (files.keys() - baseline.imported if baseline.imported else set())
        if not files or (baseline.imported and not unwatched):
            return
        are_named = bool(unwatched) and unwatched <= set(self.tests)
        edits = tuple(filter(None, map(self._with_probes, files.values())))
        observed = self._run(Trial(edits, tests=tuple(sorted(unwatched)) if are_named else None))
        for number in observed.hits:
            self._hits[number] |= unwatched if are_named else {""}
        loaded = {path for path in files if self._watch.probe(path, 0) in observed.hits}
        self._traced_files = (
            (self._traced_files | loaded) & {e.path for e in edits} if observed.passed else set()
        )

    def _with_probes(self, file: ParsedFile) -> Edit | None:
        try:
            tree = ast.parse(file.data)
        except SyntaxError:  # It is newer than this interpreter.
            return None
        probes = (
            (line, column, n) for (path, line, column), n in self._watch.probes.items() if path == file.path
        )
        add_probes(
            tree, [(line, column, MAKE_MARK.format(f"{MARKS}/hit {n} ")) for line, column, n in probes]
        )
        add_first(tree, MAKE_MARK.format(f"{MARKS}/hit {self._watch.probe(file.path, 0)} "))
        return Edit(file.path, file.data, ast.unparse(tree).encode())

    def _run(self, trial: Trial) -> Observation:
        return self._runner.run(self._scratch, self._suite.build, self._suite.command, trial, self.baseline)
