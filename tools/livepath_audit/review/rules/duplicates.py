"""`duplicate-function`: a function that repeats another up to names, literals and types."""

import re
from itertools import islice

from livepath_audit.project.roles import Role, is_foreign
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult, hit_on
from livepath_audit.review.pairing import Pair
from livepath_audit.review.shapes import canonical_form, fingerprint, skeleton
from livepath_audit.syntax.tree import LITERALS, MODULE, Function

# The fewest nodes that are worth sharing: with a loop or branch, with a formula, and as a mere list of steps.
_LEAST_LOGIC, _LEAST_FORMULA, _LEAST_STEPS = 14, 18, 24
# A test, or a method that several classes must have, is expected to resemble its neighbours.
_LEAST_BOILERPLATE = 36
_MOST_COMPARED = 20
_OWN_TYPE = re.compile(r"\b[A-Z]\w+")


def check(change: Change) -> RuleResult:
    functions = [pair for pair in change.reviewed if pair.new.name != MODULE]
    pairs = {pair.new: pair for pair in change.pairs}
    candidates = [pair for pair in functions if _is_worth_sharing(pair.new)]
    hits = [hit for pair in candidates if (hit := _repetition(pair, pairs, change))]
    unread = change.index.unreadable if candidates else []
    return RuleResult(len(functions), hits, [f"{path} could not be searched for owners" for path in unread])


def _repetition(pair: Pair, pairs: dict[Function, Pair], change: Change) -> Hit | None:
    """The hit for a function that copies an older one, which is called its owner here."""
    copy, alike = pair.new, islice(change.index.shaped_like(pair.new), _MOST_COMPARED)
    owners = [each for each in alike if _can_own(each, copy, change) and _came_first(pairs.get(each), pair)]
    if not owners:
        return None
    owner = min(owners, key=lambda each: (each.is_test_code, each in pairs and pairs[each].old is None))
    place = f"{owner.file.path}:{owner.line}"
    problem = f"{copy.name} repeats {owner.name} ({place}) up to names, literals and types"
    hit = hit_on(copy, problem, _repair(owner, copy))
    hit.is_new = not any(_repeated_before(pair, pairs.get(each), each) for each in owners)
    return hit


def _has_logic(function: Function) -> bool:
    operations = len(function.find("binary", "logic")) + sum(n.text != "=" for n in function.find("assign"))
    return bool(function.find("loop", "if", "each", "lambda")) or operations >= 2


def _size(function: Function) -> int:
    return sum(node.kind != "block" for node in function.nodes)


def _is_worth_sharing(function: Function) -> bool:
    if function.is_misread or function.is_constructor or function.short_name == "main" or _is_table(function):
        return False
    size = _size(function)
    if function.is_test:
        return size >= _LEAST_STEPS
    return size >= (
        _LEAST_LOGIC if _has_logic(function) else _LEAST_FORMULA if function.find("binary") else _LEAST_STEPS
    )


def _is_table(function: Function) -> bool:
    """Whether a function is mostly literals. Two such tables have the same shape without being copies."""
    return 3 * len(function.find(*LITERALS)) > len(function.nodes) and not function.is_test


def _can_own(owner: Function, copy: Function, change: Change) -> bool:
    """Whether the copy could reasonably be replaced by a call to the owner."""
    roles = [change.project.role(each.file.path) for each in (owner, copy)]
    # An example stands alone on purpose, and nothing imports from a benchmark.
    is_apart = Role.EXAMPLE in roles or (roles[0] is Role.SUPPORT and roles[1] is not Role.SUPPORT)
    if is_apart or owner.is_misread or is_foreign(owner.file.path, owner.file.text):
        return False
    if copy.is_test or owner.is_test:
        if (
            _size(copy) < _LEAST_BOILERPLATE
            and not _has_logic(copy)
            and canonical_form(copy) != canonical_form(owner)
        ):
            return False
        # A test with the same steps and other data is another test case, and not a copy.
        return (
            copy.is_test == owner.is_test and _texts(copy) == _texts(owner) and _marks(copy) == _marks(owner)
        )
    if copy.is_test_code and not copy.parameters and _texts(copy) != _texts(owner):
        return False  # It is another case, as a test is.
    return _own_types(owner) == _own_types(copy) and not _is_another_version(owner, copy)


def _own_types(function: Function) -> set[str]:
    """The project's types among the parameters. A compiler refuses a call with other ones."""
    if not function.file.idioms.is_compiled:
        return set()
    declared = " ".join(function.types.get(name, "") for name in function.parameters)
    return set(_OWN_TYPE.findall(declared)) - {"Vec", "String", "Self"}


def _is_another_version(owner: Function, copy: Function) -> bool:
    """Whether the copy is an overload, a version for another build, or a short method of an interface."""
    if owner.short_name != copy.short_name:
        return False
    if (
        owner.name != copy.name
        and "." in copy.name
        and not copy.is_test_code
        and len(copy.nodes) < _LEAST_BOILERPLATE
    ):
        return True
    is_for_one_build = any(mark.text.startswith("cfg(") and "test" not in mark.text for mark in copy.marks)
    return is_for_one_build or (owner.file is copy.file and owner.name == copy.name)


def _texts(function: Function) -> list[str]:
    """The strings, flags, fields and named constants. A test that loops or branches may differ in them."""
    if function.find("loop", "if"):
        return []
    named = (each for each in function.find("name") if each.text.isupper())
    return [each.text for each in (*function.find("string", "constant", "member"), *named)]


def _marks(test: Function) -> list[str]:
    fixtures = test.parameters if test.file.idioms.has_fixtures else []
    return [
        *(mark.key for mark in test.marks),
        *fixtures,
        test.name.rpartition(".")[0] if not _has_logic(test) else "",
    ]


def _came_first(owner: Pair | None, copy: Pair) -> bool:
    """Whether the owner is the original. Of two new functions, that is the first one outside the tests."""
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
    if owner_pair and owner_pair.is_edited:  # Two old functions that get the same edit are no new copy.
        return True
    return fingerprint(copy.old) == fingerprint(earlier) or skeleton(copy.old.body) == skeleton(copy.new.body)


def _repair(owner: Function, copy: Function) -> str:
    if copy.is_test:
        return f"Make it a case of {owner.name}, or share their body"
    if owner.is_test_code and not copy.is_test_code:
        return f"Keep this one, and have the tests call it in place of {owner.name}"
    return f"Reuse {owner.name}, with a parameter for what differs"
