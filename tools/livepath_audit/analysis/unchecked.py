"""The functions that count as reached only because a linker gave up. They are neither dead nor a pass."""

from livepath_audit.analysis.facts import OUT_OF_WORK, Node, Stage
from livepath_audit.analysis.model import MissingRoot
from livepath_audit.analysis.result import Analysis


def assumed_functions(analysis: Analysis) -> list[Node]:
    """Those whose best chain has a hop that was assumed."""
    is_assumed: dict[int, bool] = {}
    found = []
    for node in (each for each in analysis.symbols if analysis.stage(each) <= Stage.OPT_IN):
        label, walked = analysis.label(node), []
        while label and label.doubtful and label.doubt != OUT_OF_WORK and id(label) not in is_assumed:
            walked.append(id(label))
            label = label.previous
        answer = label is not None and is_assumed.get(id(label), label.doubt == OUT_OF_WORK)
        is_assumed.update(dict.fromkeys(walked, answer))
        found += [node] * answer
    return found


def not_checked(functions: list[Node]) -> MissingRoot:
    first = functions[0]
    others = f" and {len(functions) - 1} more" * (len(functions) > 1)
    message = f"{OUT_OF_WORK}, so it only assumes that production reaches {first.name}{others}"
    return MissingRoot(first.path, message, "")
