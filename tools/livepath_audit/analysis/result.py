"""A solved program, and the verdicts and chains that are read from it."""

from dataclasses import dataclass, field
from functools import cached_property

from livepath_audit.analysis.facts import Edge, Facts, Guard, Node, Place, Stage, owner
from livepath_audit.analysis.model import VERDICTS, Certainty, Hop, SymbolEntry, Verdict
from livepath_audit.analysis.solver import Label, Solution
from livepath_audit.project.roles import Role
from livepath_audit.project.tree import Project
from livepath_audit.syntax.registry import language_of

# A longer chain keeps its root and this many last hops.
_MOST_HOPS = 100


@dataclass
class Analysis:
    project: Project
    facts: Facts
    solution: Solution
    observed: set[Node] = field(default_factory=set)

    def replace_solution(self, solution: Solution) -> None:
        self.solution = solution
        for derived in ("guards", "_best_copies", "_starts"):
            self.__dict__.pop(derived, None)

    @cached_property
    def symbols(self) -> list[Node]:
        """Every function defined outside tests, in source order."""
        tests = {root.node for root in self.facts.roots if root.role is Role.TEST}
        functions = (n for n in self.facts.nodes if n.kind == "function" and not n.copy_of)
        # A file that production imports is no test, whatever it is called.
        loaded = (
            (n, self.label(n)) for n in self.facts.nodes if n.kind == "module" and n.language == "python"
        )
        shipped = {
            n.path for n, label in loaded if label and label.stage <= Stage.OPT_IN and not label.doubtful
        }
        role = self.project.role
        listed = (n for n in functions if n.path in shipped or not (n in tests or role(n.path) is Role.TEST))
        return sorted(listed, key=lambda node: (node.path, node.line, node.name))

    @cached_property
    def guards(self) -> list[tuple[Guard, Label | None]]:
        """Each guard in production code once, with the best way to any copy of it."""
        best: dict[tuple[str, int, str, str], tuple[Guard, Label | None]] = {}
        for guard in self.facts.guards:
            path, label = owner(guard.place).path, self._guard_label(guard)
            shipped = label is not None and label.stage <= Stage.OPT_IN
            if self.project.role(path) is Role.PRODUCTION or shipped:
                key = (path, guard.line, guard.kind, guard.text)
                if key not in best or _better(label, best[key][1]):
                    best[key] = (guard, label)
        return [best[key] for key in sorted(best)]

    def _guard_label(self, guard: Guard) -> Label | None:
        label = self.solution.labels.get(guard.place)
        if label is None or not (guard.needs or guard.stage):
            return label
        stage = max(label.stage, guard.stage, *map(self.solution.stage, guard.needs))
        if stage >= Stage.TEST_ONLY:
            return self.solution.test_labels.get(guard.place) if stage is Stage.TEST_ONLY else None
        requires = label.requires.union(*(self.solution.labels[need].requires for need in guard.needs))
        return label._replace(rank=(stage, *label.rank[1:]), requires=requires)

    @cached_property
    def _best_copies(self) -> dict[Place, Label]:
        best: dict[Place, Label] = {}
        for node in self.facts.nodes:
            if node.copy_of and (label := self.solution.labels.get(node)):
                known = best.get(node.copy_of) or self.solution.labels.get(node.copy_of)
                if _better(label, known):
                    best[node.copy_of] = label
        return best

    def label(self, place: Place) -> Label | None:
        return self._best_copies.get(place) or self.solution.labels.get(place)

    def stage(self, place: Place) -> Stage:
        label = self.label(place)
        return label.stage if label else Stage.UNREACHED

    def judge(self, place: Place, label: Label | None) -> tuple[Verdict, Certainty, list[str]]:
        if label is None:
            return "unreached", "exact", []
        certainty: Certainty = "possible" if label.doubtful else "exact"
        if self.observed and label.stage <= Stage.OPT_IN:
            node = owner(place)
            # A trace shows that a function ran, and not which of its branches did.
            if (node.copy_of or node) in self.observed and label.stage is self.stage(node):
                certainty = "observed"
        return VERDICTS[label.stage], certainty, sorted(label.requires)

    def chain(self, node: Node, line: int, label: Label | None) -> list[Hop]:
        """From a root to a line of `node`. Empty when nothing reaches it."""
        if label is None:
            return []
        hops = [Hop(node.name, node.path, line)]
        doubt = ""
        while isinstance(label.step, Edge) and label.previous is not None:
            caller, doubt = owner(label.step.source), label.doubt or doubt
            if caller.kind not in ("type", "junction") or label.previous.previous is None:
                hops.append(Hop(caller.name, caller.path, label.step.line, _certainty(doubt), doubt))
                doubt = ""
            label = label.previous if len(hops) != _MOST_HOPS else self._start_of(label.previous)
        if label.doubt:
            hops[-1].certainty, hops[-1].doubt = "possible", label.doubt
        return hops[::-1]

    def last_call(self, node: Node) -> Hop:
        """The call that ends the best chain to a live function. For a root, that is the function itself."""
        label = self.label(node)
        while label and isinstance(label.step, Edge):
            caller = owner(label.step.source)
            if caller.kind not in ("type", "junction"):
                return Hop(caller.name, caller.path, label.step.line)
            label = label.previous
        return Hop(node.name, node.path, node.line)

    @cached_property
    def unread(self) -> dict[str, str]:
        """The source files of which nothing could be read, each with the cause."""
        skipped = {path: cause for path, cause in self.project.skipped if language_of(path)}
        read = {node.path for node in self.facts.nodes} if skipped else set()
        return {path: cause for path, cause in skipped.items() if path not in read}

    def _start_of(self, label: Label) -> Label:
        """The first step of a chain. Remembered, so that a long chain is walked only once."""
        walked = []
        while id(label) not in self._starts and label.previous and label.previous.previous:
            walked.append(id(label))
            label = label.previous
        start = self._starts.get(id(label), label)
        self._starts.update(dict.fromkeys(walked, start))
        return start

    @cached_property
    def _starts(self) -> dict[int, Label]:
        return {}

    def chain_of(self, symbol: SymbolEntry) -> list[Hop]:
        node = self._by_position[symbol.path, symbol.line, symbol.name]
        return self.chain(node, node.line, self.label(node))

    @cached_property
    def _by_position(self) -> dict[tuple[str, int, str], Node]:
        return {(node.path, node.line, node.name): node for node in self.symbols}


def _certainty(doubt: str) -> Certainty:
    return "possible" if doubt else "exact"


def _better(label: Label | None, than: Label | None) -> bool:
    return label is not None and (than is None or label.rank < than.rank)
