"""`duplicate-function`: a function that repeats another up to names, literals and types."""

from itertools import islice

from livepath_audit.project.roles import Role
from livepath_audit.review.change import Change, is_foreign
from livepath_audit.review.model import Examined, hit_on
from livepath_audit.review.pairing import Pair
from livepath_audit.review.shapes import fingerprint, skeleton
from livepath_audit.review.syntax.tree import LITERALS, MODULE, Function

# The fewest nodes that are worth sharing: with a loop, branch or formula, and as a mere list of steps.
_LEAST_LOGIC, _LEAST_STEPS = 14, 36
_MOST_COMPARED = 20


def check(change: Change) -> Examined:
    functions = [pair for pair in change.reviewed if pair.new.name != MODULE]
    pairs = {pair.new: pair for pair in change.pairs}
    examined = Examined(len(functions), [])
    for pair in functions:
        copy = pair.new
        if not _is_worth_sharing(copy) or change.project.role(copy.file.path) is Role.EXAMPLE:
            continue
        alike = islice(change.index.shaped_like(copy), _MOST_COMPARED)
        owners = [
            each for each in alike if _can_own(each, copy, change) and _came_first(pairs.get(each), pair)
        ]
        if owners:
            owner = min(
                owners, key=lambda each: (each.is_test_code, each in pairs and pairs[each].old is None)
            )
            place = f"{owner.file.path}:{owner.line}"
            problem = f"{copy.name} repeats {owner.name} ({place}) up to names, literals and types"
            hit = hit_on(copy, problem, _repair(owner, copy))
            hit.is_new = not any(_repeated_before(pair, pairs.get(each), each) for each in owners)
            examined.hits.append(hit)
    if any(_is_worth_sharing(pair.new) for pair in functions):
        examined.could_not_check += [
            f"{path} could not be searched for owners" for path in change.index.unreadable
        ]
    return examined


def _has_logic(function: Function) -> bool:
    operations = len(function.find("binary", "logic")) + sum(n.text != "=" for n in function.find("assign"))
    return bool(function.find("loop", "if", "each", "lambda")) or operations >= 2


def _is_worth_sharing(function: Function) -> bool:
    if function.is_constructor or function.short_name == "main" or _is_table(function):
        return False
    size = sum(node.kind != "block" for node in function.nodes)
    return size >= (_LEAST_LOGIC * (1 + function.is_test) if _has_logic(function) else _LEAST_STEPS)


def _is_table(function: Function) -> bool:
    """Two tables of the same length are not the same table."""
    return 3 * len(function.find(*LITERALS)) > len(function.nodes) and not function.is_test


def _can_own(owner: Function, copy: Function, change: Change) -> bool:
    if is_foreign(owner.file.path, owner.file.text) or owner.is_misread:
        return False
    is_alternative = any(mark.text.startswith("cfg(") and "test" not in mark.text for mark in copy.marks)
    if owner.short_name == copy.short_name and (
        is_alternative or (owner.file is copy.file and owner.name == copy.name)
    ):
        return False  # Overloads, and versions for different builds.
    is_method = owner.short_name == copy.short_name and "." in copy.name and owner.name != copy.name
    if is_method and len(copy.nodes) < _LEAST_STEPS:
        return False  # Each class owes its interface a method of its own.
    if copy.is_test or owner.is_test:
        # The same steps on other text are another case, and that is what tests are for.
        return (
            copy.is_test == owner.is_test and _texts(copy) == _texts(owner) and _marks(copy) == _marks(owner)
        )
    return change.project.role(owner.file.path) is not Role.EXAMPLE


def _texts(function: Function) -> list[str]:
    """The strings, flags, fields and named constants. A test that loops or branches may differ in them."""
    if function.find("loop", "if"):
        return []
    named = (each for each in function.find("name") if each.text.isupper())
    return [each.text for each in (*function.find("string", "constant", "member"), *named)]


def _marks(test: Function) -> list[str]:
    fixtures = test.parameters if test.file.language == "python" else []
    return [
        *(mark.key for mark in test.marks),
        *fixtures,
        test.name.rpartition(".")[0] if not _has_logic(test) else "",
    ]


def _came_first(owner: Pair | None, copy: Pair) -> bool:
    """Of two that are both new, the first in the tree is the owner, unless it is in a test."""
    if owner is None or not owner.is_edited:
        return True

    def rank(pair: Pair) -> tuple[bool, bool, str, int]:
        is_reshaped = pair.old is None or skeleton(pair.old.body) != skeleton(pair.new.body)
        return is_reshaped, pair.new.is_test_code, pair.new.file.path, pair.new.line

    return rank(owner) < rank(copy)


def _repeated_before(copy: Pair, owner_pair: Pair | None, owner: Function) -> bool:
    earlier = owner_pair.old if owner_pair else owner
    if copy.old is None or earlier is None:
        return False
    return fingerprint(copy.old) == fingerprint(earlier) or skeleton(copy.old.body) == skeleton(copy.new.body)


def _repair(owner: Function, copy: Function) -> str:
    if copy.is_test:
        return f"Make it a case of {owner.name}, or share their body"
    if owner.is_test_code and not copy.is_test_code:
        return f"Keep this one, and have the tests call it in place of {owner.name}"
    return f"Reuse {owner.name}, with a parameter for what differs"
