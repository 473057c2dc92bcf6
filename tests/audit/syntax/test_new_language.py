"""One module and one row of the table give a language every command."""

import pytest

from livepath_audit.syntax import registry
from tests.audit.mutation.conftest import commit, mutate  # noqa: F401
from tests.audit.records.support import SPEC, check, found

SHOP = """\
check_stock() {
  test "$1" -le 3 || exit 1
}
place() {
  check_stock "$1"
}
place "$1"
"""
REFUSES = "sh shop.toy 4; test $? = 1"


@pytest.fixture
def shop(repo):
    toy = registry.Language("toy", "tests.audit.syntax.toy", "tests.audit.syntax.toy", (".toy",))
    registry.LANGUAGES.append(toy)
    yield repo.write({"shop.toy": SHOP})
    registry.LANGUAGES.remove(toy)


def test_reachability_why_and_graph(shop):
    shop.write({"shop.toy": SHOP + 'refund() {\n  test -n "$1" || exit 1\n}\n'})
    assert shop.verdicts() == {
        "shop::check_stock": "production",
        "shop::place": "production",
        "shop::refund": "unreached",
    }
    assert found(shop.report()) == [("unreached-code", "shop.toy", 8), ("unreached-guard", "shop.toy", 9)]
    chain = shop.json("why", "shop.toy::check_stock")["chain"]
    assert [hop["symbol"] for hop in chain] == ["shop", "shop::place", "shop::check_stock"]
    assert len(shop.json("graph")["edges"]) == 2


def test_mutate(shop, mutate):  # noqa: F811
    assert mutate("--call", "shop::place", "--callee", "check_stock", command=REFUSES)["outcome"] == "red"
    assert mutate("--guard", "shop.toy:2", command=REFUSES)["outcome"] == "red"
    assert mutate("--guard", "shop.toy::shop::check_stock", command="sh shop.toy 1")["outcome"] == "green"


def test_anchors(shop):
    shop.write({SPEC: "- `shop.toy::shop::place`\n- `shop.toy::test`\n"})
    assert found(check(shop, "anchors")) == [("stale-anchor", SPEC, 2)]


def test_review_and_its_waivers(shop):
    commit()
    steps = "".join(f"  step{number}\n" for number in range(12))
    unwired = SHOP.replace('  check_stock "$1"', "  true") + f"pack() {{\n{steps}}}\nship() {{\n{steps}}}\n"
    review = ("review", "--since", "HEAD")
    assert found(shop.write({"shop.toy": unwired}).json(*review)) == [
        ("unreached-guard", "shop.toy", 2),
        ("duplicate-function", "shop.toy", 22),
    ]
    waived = unwired.replace("ship()", "# audit: allow duplicate-function: the steps will diverge\nship()")
    assert found(shop.write({"shop.toy": waived}).json(*review)) == [("unreached-guard", "shop.toy", 2)]
