"""Tells a test that exercises nothing but its own mocks."""

from livepath_audit.review.checks import checks_of
from livepath_audit.syntax.tree import Function, Node

_MAKERS = ("Mock", "MagicMock", "AsyncMock", "NonCallableMock", "create_autospec")
_HARMLESS = {"len", "str", "int", "float", "list", "dict", "set", "tuple", "sorted", "isinstance", "print"}
_HARMLESS |= {"call", "ANY", "raises", "approx", "pytest", "mock", "mocker", "self", "run", "asyncio"}


def tests_only_mocks(test: Function) -> bool:
    """Whether it calls a mock, and every call and check of it is about mocks alone."""
    patches = [each for each in (*test.find("call"), *test.marks) if _is_patch(each)]
    patched = {target for each in patches if (target := _target(each))}
    setup = {node for each in (*patches, *test.find("call")) if _is_setup(each) for node in each.walk()}
    mocks: set[str] = set()

    def is_mocked(node: Node) -> bool:
        if node.dotted and ".".join(node.dotted.split(".")[-2:]) in patched:
            return True
        if node.kind in ("member", "call", "index") and not _is_setup(node):
            return is_mocked(node.children[0])
        return _is_setup(node) or (node.kind == "name" and node.text in mocks)

    def is_inert(node: Node) -> bool:
        if node.kind == "name":
            return node.text in mocks or node.text in _HARMLESS - {"self"} or node.text.endswith("Error")
        return (bool(node.dotted) and is_mocked(node)) or all(map(is_inert, node.children))

    for variable, *values in (each.children for each in test.find("assign")):
        if variable.kind == "name" and all(is_mocked(each) or is_inert(each) for each in values):
            mocks.add(variable.text)
    # A mock that wraps real code, or is given it as a side effect, runs that code.
    has_real_effect = any(
        node.text in ("wraps", "side_effect", "new") for node in test.find("keyword", "member")
    ) or any(not _is_canned(new) for each in patches for new in each.arguments[_target_size(each) :])
    calls = [each for each in test.find("call") if each not in setup]
    used = [each for each in calls if is_mocked(each)]
    return (
        bool(setup and used)
        and not has_real_effect
        and all(each in used or is_inert(each.children[0]) for each in calls)
        and all(is_inert(each.claim) for each in checks_of(test))
    )


def _is_patch(node: Node) -> bool:
    callee = node.children[0].dotted if node.kind == "call" else ""
    return callee == "monkeypatch.setattr" or (
        f".{callee}".endswith((".patch", ".patch.object"))
        and callee.partition(".")[0]
        in (
            "patch",
            "mock",
            "mocker",
            "unittest",
        )
    )


def _is_setup(node: Node) -> bool:
    return node.matches("call", *_MAKERS) or _is_patch(node)


def _is_canned(replacement: Node) -> bool:
    """Whether it is a mock, or a lambda that gives a literal."""
    if replacement.kind != "lambda":
        return replacement.matches("call", *_MAKERS)
    return not any(replacement.children[-1].find("name", "member", "call"))


def _target_size(patch: Node) -> int:
    """How many of its arguments say what is patched."""
    return 2 if patch.text == "object" or (patch.text == "setattr" and len(patch.arguments) > 2) else 1


def _target(patch: Node) -> str:
    """The last two parts of what is patched. A name that was imported alone still means the real thing."""
    parts = [each.dotted or each.text for each in patch.arguments[: _target_size(patch)]]
    return ".".join(".".join(parts).split(".")[-2:]) if parts else ""
