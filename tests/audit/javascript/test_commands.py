import json

import pytest

from tests.audit.check.conftest import checkout  # noqa: F401
from tests.audit.mutation.conftest import mutate, results  # noqa: F401

PACKAGE = '{"type": "module", "bin": "src/main.js", "scripts": {"test": "node --test"}}'
FOUR_GUARDS = {
    "package.json": '{"bin": "dist/main.js"}',
    "src/graph.ts": """
        class CaptureScope { [Symbol.dispose]() {} }
        export class Head {
          step(): void {
            using scope = new CaptureScope();
          }
        }
        export function decodeParity() { using scope = new CaptureScope(); }
        export const prefillParity = () => {
          using scope = new CaptureScope();
          layerParity();
        };
        function layerParity() { using scope = new CaptureScope(); }
        """,
    "src/graph.test.ts": """
        import { decodeParity, prefillParity } from "./graph";
        test("parity", () => { decodeParity(); prefillParity(); });
        """,
    "src/main.ts": """
        import { program } from "commander";
        import { Head } from "./graph";
        function serve(config: { draftModel?: string }) {
          if (config.draftModel) new Head().step();
        }
        serve(program.option("--draft-model <path>").parse().opts());
        """,
}
SHOP = {
    "package.json": PACKAGE,
    "src/main.js": 'import { place } from "./shop.js"\nconsole.log(place(process.argv.length, 9))\n',
    "src/shop.js": """
        export function checkStock(wanted, stock) {
          if (wanted > stock) throw new Error("out of stock")
        }

        export function place(wanted, stock) {
          checkStock(wanted, stock)
          return stock - wanted
        }
        """,
    "shop.test.js": """
        import assert from "node:assert/strict"
        import { test } from "node:test"
        import { checkStock, place } from "./src/shop.js"

        test("the rule", () => assert.throws(() => checkStock(2, 1)))
        test("an order", () => assert.equal(place(1, 3), 2))
        """,
}
REFUSAL = 'test("a refusal", () => assert.throws(() => place(2, 1)))\n'


def append(repo, path, more):
    repo.write({path: (repo.root / path).read_bytes() + more.encode()})


def replace(repo, path, old, new):
    text = (repo.root / path).read_text()
    assert old in text
    repo.write({path: text.replace(old, new).encode()})


def test_four_guards_are_kept_apart(repo):
    result = repo.write(FOUR_GUARDS).run("reachability")
    assert "4 guards: 0 production, 1 opt-in (--draft-model), 3 test-only" in result.stdout
    assert result.exit_code == 1


def test_an_option_that_nothing_reads_is_reported(repo):
    main = FOUR_GUARDS["src/main.ts"].replace(".parse()", '.option("--spare").parse()')
    assert (
        "the flag `--spare` is accepted"
        in repo.write(FOUR_GUARDS | {"src/main.ts": main}).run("reachability").stdout
    )


@pytest.mark.parametrize("subject", ["src.graph.Head.step", "Head.step", "src/graph.ts:4"])
def test_why_shows_the_chain_and_the_setting(repo, subject):
    shown = repo.write(FOUR_GUARDS).run("why", subject).stdout
    assert "--draft-model" in shown
    assert shown.index("src/main.ts:6") < shown.index("src/main.ts:4")


def test_an_owed_row_cites_a_function_and_goes_stale_with_it(checkout):  # noqa: F811
    names = ("decodeParity", "prefillParity", "layerParity")
    rows = "".join(f"| `src/graph.ts::{each}` | test-only | `DRAFT` | It is wired in |\n" for each in names)
    spec = f"## Owed\n| What | Verdict | Owner | Closes when |\n|---|---|---|---|\n{rows}"
    checkout.commit("Start", FOUR_GUARDS | {".agents/specs/DRAFT.md": spec})
    assert checkout.run("check").exit_code == 0
    replace(checkout, "src/graph.ts", "layerParity", "rowParity")
    assert "layerParity" in checkout.run("check").stdout


def test_an_anchor_can_cite_a_route_and_a_private_method(checkout):  # noqa: F811
    files = {"app/(shop)/[id]/cart.ts": "class Cart {\n  #total() {}\n}\n"}
    spec = "`app/(shop)/[id]/cart.ts::Cart.#total` and `app/(shop)/[id]/cart.ts::Cart.#gone`\n"
    checkout.commit("Start", FOUR_GUARDS | files | {".agents/specs/CART.md": spec})
    (finding,) = checkout.json("check", "--only", "anchors")["findings"]
    assert "#gone" in finding["message"]


def test_the_walk_through(repo, mutate):  # noqa: F811
    repo.write(SHOP)
    survivor = mutate("--call", "src/shop.js:6", command="node --test")
    assert (survivor["outcome"], survivor["line_ran"]) == ("green", True)
    assert survivor["baseline"]["tests"]["passed"] == 2
    append(repo, "shop.test.js", REFUSAL)
    gate = 'command = "node --test"\n[[mutations]]\ncaller = "src/shop.js::place"\ncallee = "checkStock"\n'
    (caught,) = results(repo.write({".agents/gates/STOCK.toml": gate}))
    assert (caught["outcome"], caught["failing_tests"]) == ("red", ["a refusal"])


def test_a_change_is_mutated_with_stand_ins_that_keep_the_value(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    replace(checkout, "src/shop.js", "return stock - wanted", "return capped(stock - wanted)")
    append(checkout, "src/shop.js", "function capped(left) {\n  return Math.min(left, 100)\n}\n")
    options = ("--since", "HEAD", "--", "node", "--test")
    (survivor,) = results(checkout, *options, exit_code=1)
    assert "`capped`" in survivor["mutation"]
    append(checkout, "shop.test.js", 'test("the cap", () => assert.equal(place(1, 300), 100))\n')
    assert [each["outcome"] for each in results(checkout, *options)] == ["red"]


def test_review_sees_a_lost_guard_a_skip_and_a_test_that_cannot_fail(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    replace(checkout, "src/shop.js", "  checkStock(wanted, stock)\n  return", "  return")
    replace(checkout, "shop.test.js", 'test("an order"', 'test.skip("an order"')
    append(checkout, "shop.test.js", 'test("places", () => { place(1, 2); expect(true).toBe(true) })\n')
    rules = {each["rule"] for each in checkout.json("review", "--since", "HEAD")["findings"]}
    assert rules >= {"unreached-guard", "relaxed-gate", "test-cannot-fail"}


def test_affected_lists_only_the_tests_that_reach_an_edit(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    replace(checkout, "src/shop.js", "stock - wanted", "stock - wanted - 1")
    assert [each["id"] for each in checkout.json("affected", "--since", "HEAD")["tests"]] == ["an order"]


def test_fix_takes_out_dead_code_with_its_imports_exports_and_tests(checkout):  # noqa: F811
    checkout.commit("Start", SHOP)
    before = {path: (checkout.root / path).read_text() for path in SHOP}
    replace(
        checkout,
        "src/shop.js",
        "export function checkS",
        'import { join } from "node:path"\nexport function checkS',
    )
    append(
        checkout,
        "src/shop.js",
        '\n// Nothing uses it.\nconst label = (name) => join("a", name)\nexport { label }\n',
    )
    replace(checkout, "shop.test.js", "checkStock, place", "checkStock, label, place")
    append(checkout, "shop.test.js", 'test("a label", () => assert.ok(label("b")))\n')
    checkout.write({"src/old.js": "export class Old {\n  run() {}\n}\n"})
    done = checkout.run("fix", "--apply", "label", "Old")
    assert done.exit_code == 0, done.output
    assert {path: (checkout.root / path).read_text() for path in SHOP} == before
    assert not (checkout.root / "src/old.js").exists()


def test_a_workspace_package_is_mutated_in_the_copy(repo, mutate):  # noqa: F811
    package = json.dumps({"name": "core", "type": "module", "exports": "./shop.js"})
    test = SHOP["shop.test.js"].replace("./src/shop.js", "core")
    repo.write(
        {
            "package.json": PACKAGE,
            "core/package.json": package,
            "core/shop.js": SHOP["src/shop.js"],
            "shop.test.js": test,
        }
    )
    (repo.root / "node_modules").mkdir()
    (repo.root / "node_modules/core").symlink_to("../core")
    assert mutate("--guard", "core/shop.js::checkStock", command="node --test")["outcome"] == "red"


@pytest.mark.parametrize("damage", ["function lost( {\n", "(" * 1100, "\0"])
def test_a_file_that_cannot_be_read_is_listed(repo, damage):
    report = repo.write(FOUR_GUARDS | {"src/bad.ts": damage}).report()
    assert [each["path"] for each in report["skipped"]] == ["src/bad.ts"]


def test_a_manifest_with_a_byte_order_mark_and_code_with_crlf_read_like_clean_ones(repo):
    clean = repo.write(FOUR_GUARDS).report()
    for path in FOUR_GUARDS:
        repo.write({path: b"\xef\xbb\xbf" + (repo.root / path).read_bytes().replace(b"\n", b"\r\n")})
    assert repo.report() == clean


def test_a_script_that_python_serves_is_a_root(repo):
    scripts = {
        "app/page/used.js": "function shown() {}\nshown()\n",
        "app/page/old.js": "function old() {}\nold()\n",
    }
    verdicts = repo.app('def main():\n    return open("used.js")\n', scripts).verdicts()
    assert (verdicts["app.page.used.shown"], verdicts["app.page.old.old"]) == ("production", "unreached")


def test_fix_keeps_what_the_program_still_needs(checkout):  # noqa: F811
    main = """
        import { helper } from "./setup.js"
        import lib from "./lib.cjs"
        const commands = {
          list() {},
        }
        function old() { helper() }
        console.log(Object.keys(commands), lib.one())
        function between() {}
        [1].forEach(console.log)
        """
    files = {
        "src/main.js": main,
        "src/setup.js": "globalThis.ready = true\nexport function helper() {}\n",
        "src/lib.cjs": """
            function one() {}
            function two() {}
            function three() {}
            module.exports = { one, two: two, alias: three, four() {} }
            """,
    }
    checkout.commit("Start", files | {"package.json": PACKAGE})
    patch = checkout.run("fix").stdout.split("\n")
    assert sorted(each for each in patch if each.startswith(("+", "-")) and each[1] not in "+-") == [
        '+import "./setup.js"',
        "+module.exports = { one, alias: three, }",
        "-export function helper() {}",
        "-function old() { helper() }",
        "-function two() {}",
        '-import { helper } from "./setup.js"',
        "-module.exports = { one, two: two, alias: three, four() {} }",
    ]


def test_a_change_that_runs_where_no_probe_leaves_a_mark_is_judged_by_its_mutant(checkout):  # noqa: F811
    # A new context has no `process`, as a browser has none.
    test = """
        const { runInNewContext } = require("node:vm")
        const page = runInNewContext(require("node:fs").readFileSync("web/app.js", "utf8") + ";label")
        require("node:assert").equal(page(-1), "none")
        """
    files = {
        "package.json": '{"devDependencies": {"puppeteer": "*"}}',
        "web/index.html": '<script src="app.js"></script><b onclick="label(event.x)">',
        "web/app.js": "function label(n) {\n  return n\n}\n",
        "page.test.js": test,
    }
    checkout.commit("Start", files)
    replace(checkout, "web/app.js", "  return n", '  if (n < 0) return "none"\n  return n')
    options = ("--since", "HEAD", "--", "node", "page.test.js")
    assert [each["outcome"] for each in results(checkout, *options)] == ["red"]
