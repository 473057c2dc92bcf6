import pytest

from tests.audit.check.conftest import checkout  # noqa: F401
from tests.audit.javascript.test_commands import append, replace
from tests.audit.mutation.conftest import mutate, results  # noqa: F401

MODULE = {"go.mod": "module example.com/shop\n\ngo 1.16\n"}
FOUR_GUARDS = MODULE | {
    "graph/graph.go": """
        package graph

        type captureScope struct{}
        type Head struct{}

        func capture() captureScope { return captureScope{} }
        func (captureScope) end()   {}
        func (Head) Step() {
            defer capture().end()
        }
        func decodeParity() { defer capture().end() }
        func prefillParity() {
            defer capture().end()
            layerParity()
        }
        func layerParity() { defer capture().end() }
        """,
    "graph/graph_test.go": """
        package graph

        import "testing"

        func TestParity(t *testing.T) { decodeParity(); prefillParity() }
        """,
    "main.go": """
        package main

        import (
            "flag"

            "example.com/shop/graph"
        )

        func serve(draftModel string) {
            if draftModel != "" {
                graph.Head{}.Step()
            }
        }
        func main() {
            draftModel := flag.String("draft-model", "", "")
            flag.Parse()
            serve(*draftModel)
        }
        """,
}
SHOP = MODULE | {
    "shop.go": """
        package main

        import (
            "errors"
            "os"
        )

        func checkStock(wanted, stock int) error {
            if wanted > stock {
                return errors.New("out of stock")
            }
            return nil
        }

        func place(wanted, stock int) (int, error) {
            if err := checkStock(wanted, stock); err != nil {
                return 0, err
            }
            return stock - wanted, nil
        }

        func main() { place(len(os.Args), 9) }
        """,
    "shop_test.go": """
        package main

        import "testing"

        func TestRule(t *testing.T) {
            if checkStock(2, 1) == nil {
                t.Fatal("accepted")
            }
        }

        func TestOrder(t *testing.T) {
            if left, _ := place(1, 3); left != 2 {
                t.Error(left)
            }
        }
        """,
}
REFUSAL = "func TestRefusal(t *testing.T) {\n\tif _, err := place(2, 1); err == nil {\n\t\tt.Fail()\n\t}\n}\n"
GO_TEST = "go test -vet=off ./..."


@pytest.fixture(autouse=True)
def one_build_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("GOCACHE", str(tmp_path_factory.getbasetemp() / "go-cache"))


def test_four_guards_are_kept_apart(repo):
    result = repo.write(FOUR_GUARDS).run("reachability")
    assert "4 guards: 0 production, 1 opt-in (--draft-model), 3 test-only" in result.stdout
    assert result.exit_code == 1


@pytest.mark.parametrize("subject", ["graph.Head.Step", "Head.Step", "graph/graph.go:9"])
def test_why_shows_the_chain_and_the_setting(repo, subject):
    shown = repo.write(FOUR_GUARDS).run("why", subject).stdout
    assert "--draft-model" in shown
    assert shown.index("main.go:17") < shown.index("main.go:11")


def test_the_walk_through(repo, mutate):  # noqa: F811
    repo.write(SHOP)
    survivor = mutate("--call", "shop.go:16", command=GO_TEST)
    assert (survivor["outcome"], survivor["line_ran"]) == ("green", True)
    assert survivor["baseline"]["tests"]["passed"] == 2
    append(repo, "shop_test.go", REFUSAL)
    gate = f'command = "{GO_TEST}"\n[[mutations]]\ncaller = "shop.go::place"\ncallee = "checkStock"\n'
    (caught,) = results(repo.write({".agents/gates/STOCK.toml": gate}))
    assert (caught["outcome"], caught["failing_tests"]) == ("red", ["TestRefusal"])


def test_a_change_is_mutated_and_an_error_that_is_passed_on_is_not(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    new = "if _, err := os.Getwd(); err != nil {\n        return 0, err\n    }\n"
    replace(checkout, "shop.go", "return stock - wanted, nil", new + "return capped(stock - wanted), nil")
    append(checkout, "shop.go", "func capped(left int) int { return left % 100 }\n")
    replace(checkout, "shop.go", "left % 100 }", "left % 100 }\nfunc less(a, b int) int { return a - b }")
    replace(checkout, "shop.go", "capped(stock - wanted)", "capped(less(stock, wanted))")
    found = results(checkout, "--since", "HEAD", exit_code=1)
    assert {each["mutation"].split("`")[1]: each["outcome"] for each in found} == {
        "capped": "green",
        "less": "red",
    }


def test_review_sees_a_lost_guard_a_skip_and_a_test_that_cannot_fail(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    replace(checkout, "shop.go", "wanted > stock {\n        return errors.New(", "false {\n        println(")
    replace(checkout, "shop_test.go", "    if left,", "    t.Skip()\n    if left,")
    append(checkout, "shop_test.go", "func TestPlaces(t *testing.T) { t.Log(place(1, 2)) }\n")
    rules = {each["rule"] for each in checkout.json("review", "--since", "HEAD")["findings"]}
    assert rules >= {"guard-lost", "relaxed-gate", "test-cannot-fail"}


def test_review_sees_a_check_that_is_no_longer_called_and_a_placeholder(checkout):  # noqa: F811
    checkout.commit("Start", SHOP | {"other.go": "package main\n\nfunc init() { checkStock(1, 2) }\n"})
    check = "if err := checkStock(wanted, stock); err != nil {\n        return 0, err\n    }"
    replace(checkout, "shop.go", check, "reserve()")
    append(checkout, "shop.go", 'func reserve() { panic("not implemented") }\n')
    rules = {each["rule"] for each in checkout.json("review", "--since", "HEAD")["findings"]}
    assert rules == {"guard-lost", "stub-in-production"}


def test_fix_takes_out_dead_code_with_its_imports_and_types(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    before = (checkout.root / "shop.go").read_text()
    replace(checkout, "shop.go", '    "os"\n', '    "os"\n    "strings"\n')
    append(
        checkout,
        "shop.go",
        "\ntype label string\n\n// upper is unused.\n"
        "func (l label) upper() string { return strings.ToUpper(string(l)) }\n",
    )
    checkout.write({"old.go": 'package main\n\nimport "fmt"\n\nfunc old() { fmt.Println() }\n'})
    done = checkout.run("fix", "--apply")
    assert done.exit_code == 0, done.output
    assert (checkout.root / "shop.go").read_text() == before
    assert not (checkout.root / "old.go").exists()


@pytest.mark.parametrize("damage", ["package main\nfunc lost() {\n", "(" * 1100, "\0"])
def test_a_file_that_cannot_be_read_is_listed(repo, damage):
    report = repo.write(FOUR_GUARDS | {"bad.go": damage}).report()
    assert [each["path"] for each in report["skipped"]] == ["bad.go"]
