import re

import pytest

from livepath_audit.mutation.counts import read_counts
from livepath_audit.mutation.toolchains.go import GoToolchain
from livepath_audit.syntax.go import File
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


def test_a_call_is_deleted_whatever_its_types(checkout):  # noqa: F811
    price = """
        package price

        type quote struct{ Cents int }

        func Quote(cents int) (*quote, error) { return &quote{cents}, nil }
        func Max[T int | float64](a, b T) T { return map[bool]T{true: a, false: b}[a > b] }
        """
    checkout.commit("Start", SHOP | {"go.mod": "module shop\n\ngo 1.18\n", "price/price.go": price})
    replace(checkout, "shop.go", '"os"', '"os"\n"shop/price"')
    replace(
        checkout, "shop.go", "return stock -", "q, _ := price.Quote(stock)\nreturn price.Max(q.Cents, 0) -"
    )
    found = results(checkout, "--since", "HEAD", exit_code=1)
    assert {e["mutation"].split("`")[1]: e["outcome"] for e in found} == {"Quote": "red", "Max": "green"}


def test_review_sees_a_lost_guard_a_skip_and_a_test_that_cannot_fail(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    replace(checkout, "shop.go", "wanted > stock {\n        return errors.New(", "false {\n        println(")
    replace(checkout, "shop_test.go", "    if left,", "    t.Skip()\n    if left,")
    append(checkout, "shop_test.go", "func TestPlaces(t *testing.T) { t.Log(place(1, 2)) }\n")
    rules = {each["rule"] for each in checkout.json("review", "--since", "HEAD")["findings"]}
    assert rules >= {"guard-lost", "relaxed-gate", "test-cannot-fail"}


def test_review_sees_a_build_tag_that_hides_tests_and_knows_t_by_any_name(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    replace(checkout, "shop_test.go", "package main", "//go:build slow\n\npackage main")
    append(checkout, "shop_test.go", REFUSAL.replace("(t *", "(tt *").replace("\tt.", "\ttt."))
    (finding,) = checkout.json("review", "--since", "HEAD")["findings"]
    assert (finding["rule"], finding["line"]) == ("relaxed-gate", 1)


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


def test_fix_keeps_what_an_import_runs_and_what_is_still_named(repo):
    main = """
        package main

        import (
            "net/url"

            "example.com/shop/drivers"
            "example.com/shop/text-tools"
        )

        var spare = []func(){Parse}

        func Parse() {}
        func old() { url.Parse(drivers.Name + words.Parse()) }
        func main() {
            url := struct{ Path string }{}
            println(url.Path)
        }
        """
    files = {
        "main.go": main,
        "drivers/drivers.go": 'package drivers\n\nconst Name = ""\n\nfunc init() { println() }\n',
        "text-tools/words.go": 'package words\n\nconst Kept = 1\n\nfunc Parse() string { return "" }\n',
    }
    patch = repo.write(MODULE | files).run("fix").stdout
    assert [line[0] + line[1:].strip() for line in patch.splitlines() if re.match(r"[-+][^-+]", line)] == [
        '-"net/url"',
        '-"example.com/shop/drivers"',
        '-"example.com/shop/text-tools"',
        '+_ "example.com/shop/drivers"',
        "-func old() { url.Parse(drivers.Name + words.Parse()) }",
        '-func Parse() string { return "" }',
    ]


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("no line break--- PASS: TestA (0.00s)\nok  \ta\t0.1s\n", (1, 0, 0)),
        (
            "--- FAIL: TestA (0.00s)\n    --- FAIL: TestA/x/y (0.00s)\n    --- SKIP: TestA/z (0.00s)\n",
            (0, 1, 1),
        ),
        ("--- FAIL: TestA (0.00s)\n    --- PASS: TestA/x (0.00s)\n", (1, 1, 0)),
        (
            "--- PASS: TestA (0.00s)\nok  \ta\t0.1s\n--- PASS: TestA (0s)\n --- PASS: TestA/x (0s)\n",
            (2, 0, 0),
        ),
        ("panic: in init\nFAIL\ta\t0.003s\n", (0, 1, 0)),
    ],
)
def test_counts(output, counts):
    found = read_counts(output)
    assert (found.passed, found.failed, found.skipped) == counts


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({}, "cd lib && go test ./..."),
        ({"go.work": "go 1.19\nuse (\n\t./app\n\t./lib // shared\n)\n"}, "go test ./app/... ./lib/..."),
        ({"app/go.mod": "replace lib => ../lib\n"}, "(cd lib && go test ./...) && (cd app && go test ./...)"),
    ],
)
def test_the_modules_that_use_a_change_test_it_too(repo, files, command):
    repo.write({"app/go.mod": "module app\n", "lib/go.mod": "module lib\n"} | files)
    assert GoToolchain().find_suite(repo.root, "lib/x/x.go").command == command


@pytest.mark.parametrize(
    ("path", "constraint", "is_mutated"),
    [
        ("a_plan9.go", "", False),
        ("a_s390x.go", "", False),
        ("a.go", "//go:build !unix || aix", False),
        ("a.go", "//go:build !windows && gpu", True),
        ("windows.go", "", True),
    ],
)
def test_a_file_for_another_platform_is_not_mutated(path, constraint, is_mutated):
    assert bool(File(path, f"{constraint}\npackage a\nfunc f() {{ g() }}\n".encode()).targets()) is is_mutated


@pytest.mark.parametrize("damage", ["package main\nfunc lost() {\n", "(" * 1100, "\0"])
def test_a_file_that_cannot_be_read_is_listed(repo, damage):
    report = repo.write(FOUR_GUARDS | {"bad.go": damage}).report()
    assert [each["path"] for each in report["skipped"]] == ["bad.go"]
