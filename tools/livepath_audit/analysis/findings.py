"""The report: symbols, guards, and the findings that follow from their verdicts."""

from collections.abc import Callable, Iterator

from livepath_audit.analysis.facts import Branch, Const, Place, Slot, Stage, Store, owner
from livepath_audit.analysis.model import Finding, GuardEntry, Report, RootEntry, Skipped, SymbolEntry
from livepath_audit.analysis.result import Analysis
from livepath_audit.analysis.values import Evaluator, Values, leaves
from livepath_audit.project.roles import Role

_GUARD_NOUNS = {"refusal": "refusal", "scope": "scope guard", "call": "guard call"}


def build_report(analysis: Analysis, is_owed: Callable[[GuardEntry], bool]) -> Report:
    project = analysis.project
    symbols = [
        SymbolEntry(
            n.name, n.path, n.line, n.language, *analysis.judge(n, analysis.label(n)), n.public, n.end_line
        )
        for n in analysis.symbols
    ]
    guards = []
    for guard, label in analysis.guards:
        node = owner(guard.place)
        verdict, chain = analysis.judge(guard.place, label), analysis.chain(node, guard.line, label)
        guards.append(GuardEntry(guard.kind, node.name, node.path, guard.line, *verdict, chain, guard.text))
    findings = [
        *_guard_findings(guards, is_owed),
        *_unpassed_parameters(analysis),
        *_unselectable_branches(analysis),
        *_private_surface(analysis),
        *_test_only_instruments(analysis),
    ]
    unique = {(each.path, each.line, each.rule, each.message): each for each in findings}
    for finding in unique.values():
        finding.fails = finding.rule == "unreached-guard" or finding.rule in project.config.fail_on
    roots = {
        (root.node.path, root.node.line, root.node.name): root.kind
        for root in reversed(analysis.facts.roots)
        if root.role is Role.PRODUCTION
        and root.node.kind in ("function", "module")
        and root.kind != "observed"
    }
    return Report(
        [RootEntry(name, path, line, kind) for (path, line, name), kind in sorted(roots.items())],
        symbols,
        guards,
        [unique[key] for key in sorted(unique)],
        [Skipped(*item) for item in project.skipped],
        notes=list(_notes(analysis, symbols)),
    )


def _notes(analysis: Analysis, symbols: list[SymbolEntry]) -> Iterator[str]:
    project = analysis.project
    yield from analysis.facts.notes
    if project.library and not project.config.library:
        yield "No script or main was found, so --library is assumed: the public API is the root."
    if libraries := [folder or "the top folder" for folder, is_one in project.packages.items() if is_one]:
        yield f"No program was found in {', '.join(libraries)}, so the public API is a root there."
    exported = sum(each.public and each.verdict in ("test-only", "unreached") for each in symbols)
    if exported and not project.library:
        yield f"{exported} of the test-only and unreached functions are public; --library makes them roots."


def _guard_findings(guards: list[GuardEntry], is_owed: Callable[[GuardEntry], bool]) -> Iterator[Finding]:
    for guard in guards:
        what = f"the {_GUARD_NOUNS[guard.kind]} `{guard.text}` in {guard.symbol}"
        if guard.verdict in ("test-only", "unreached"):
            if not is_owed(guard):
                message = f"{what} is {guard.verdict}"
                yield Finding("unreached-guard", guard.path, guard.line, message, guard.symbol)
        elif guard.certainty == "possible":
            cause = next((f", through {hop.symbol}: {hop.doubt}" for hop in guard.chain if hop.doubt), "")
            message = f"{what} is only possibly reached{cause}"
            yield Finding("unproven-guard", guard.path, guard.line, message, guard.symbol)


def _shipped_stores(analysis: Analysis, slot: Slot) -> list[Store]:
    stores = analysis.solution.stores_into.get(slot, [])
    return [
        store for store in stores if max(store.stage, analysis.solution.stage(store.place)) <= Stage.OPT_IN
    ]


def _unpassed_parameters(analysis: Analysis) -> Iterator[Finding]:
    evaluate = analysis.solution.in_production
    for slot in analysis.solution.stores_into:
        if slot.kind != "parameter" or slot.default is None or slot.function is None:
            continue
        stores = _shipped_stores(analysis, slot)
        if analysis.stage(slot.function) > Stage.OPT_IN:
            continue
        if not stores or analysis.project.role(slot.path) is not Role.PRODUCTION:
            continue
        default = evaluate(slot.default)
        constant = len(default) == 1 and isinstance(next(iter(default)), Const)
        if all(store.is_default or (constant and _repeats(store, default, evaluate)) for store in stores):
            name, function = slot.name.rpartition(".")[2], slot.function.name
            message = f"no production call gives `{name}` of {function} anything but its default"
            yield Finding("unpassed-parameter", slot.path, slot.line, message, function)


def _repeats(store: Store, default: Values, evaluate: Evaluator) -> bool:
    """Whether an argument is only the default again. A named constant is a choice, whatever its value."""
    is_chosen = any(
        type(leaf) is Slot and leaf.kind == "variable" and leaf.default for leaf in leaves(store.value)
    )
    return evaluate(store.value) == default and not is_chosen


def _unselectable_branches(analysis: Analysis) -> Iterator[Finding]:
    solution = analysis.solution
    shut: dict[tuple[str, int], Branch] = {}
    selected_copies = set()
    for branch in solution.branches:
        if branch.written and solution.stage(branch.parent) <= Stage.OPT_IN:
            node = owner(branch)
            if solution.stage(branch) > Stage.OPT_IN:
                shut.setdefault((node.path, branch.line), branch)
            elif node.copy_of:
                selected_copies.add((node.path, branch.line))
    for (path, line), branch in shut.items():
        if (path, line) in selected_copies or analysis.project.role(path) is not Role.PRODUCTION:
            continue
        if switches := _switches(analysis, branch):
            name = owner(branch).name
            message = f"this branch of {name} is behind {', '.join(switches)}, which production never changes"
            yield Finding("unselectable-branch", path, line, message, name)


def _switches(analysis: Analysis, branch: Branch) -> list[str]:
    """The nearest slots with a default from which a branch's test gets its value, if they keep it."""
    evaluate = analysis.solution.in_production
    pending, seen, found = leaves(branch.test), set(), set()
    while pending:
        slot = pending.pop()
        if isinstance(slot, Slot) and slot not in seen:
            seen.add(slot)
            if slot.default is not None and evaluate(slot) == evaluate(slot.default):
                found.add(f"`{slot.name}`")
            else:
                pending += (leaf for store in _shipped_stores(analysis, slot) for leaf in leaves(store.value))
    return sorted(found)


def _private_surface(analysis: Analysis) -> Iterator[Finding]:
    role, reported = analysis.project.role, set()
    for edge in analysis.facts.edges:
        callee = edge.target.copy_of or edge.target
        if edge.stage is Stage.UNREACHED or callee.public or callee.kind != "function" or callee in reported:
            continue
        if analysis.stage(callee) is Stage.TEST_ONLY and edge.source in analysis.solution.test_labels:
            caller = owner(edge.source)
            from_example = caller.kind in ("function", "module") and role(caller.path) is Role.EXAMPLE
            if from_example and role(callee.path) is Role.PRODUCTION:
                reported.add(callee)
                message = f"{callee.name} is internal, and its only user is the example {caller.path}"
                yield Finding("private-surface", callee.path, callee.line, message, callee.name)


def _test_only_instruments(analysis: Analysis) -> Iterator[Finding]:
    def first(places: list[Place]) -> Stage:
        return min(map(analysis.solution.stage, places), default=Stage.UNREACHED)

    for counter in analysis.facts.counters:
        written = first(counter.writers) <= Stage.OPT_IN
        if written and first(counter.readers) is Stage.TEST_ONLY:
            message = f"production writes the counter {counter.name}, and only tests read it"
            yield Finding("test-only-instrument", counter.path, counter.line, message, counter.name)
