import pytest

from tests.audit.check.conftest import checkout  # noqa: F401
from tests.audit.javascript.test_commands import replace

SERVER = {
    "package.json": '{"private": true, "scripts": {"start": "node dist/main.js", "test": "vitest run"}}',
    "vitest.config.ts": "export default { test: { exclude: [], coverage: { exclude: [] } } };\n",
    "src/main.ts": """
        import { app, requireUser, protectedProcedure, router, Get, UseGuards, JwtGuard } from "framework";
        import { total } from "./total";
        app.get("/a", requireUser, (req, res) => {
          if (!req.query.id) return res.status(400).end();
          res.json(total(1));
        });
        class Orders {
          @UseGuards(JwtGuard)
          @Get()
          list() {}
        }
        app.use(Orders, router({ me: protectedProcedure.query(() => 1) }));
        """,
    "src/total.ts": "export function total(n: number) {\n  return n * 2;\n}\n",
    "src/total.test.ts": """
        import { total } from "./total";
        it("doubles", () => { expect(total(2)).toBe(4); });
        """,
}
LAST_TEST = "toBe(4); });\n"
CHECKING_TESTS = """
it("a", () => { total(1).should.be.ok; });
it("b", () => { sinon.assert.calledOnce(total); });
it("c", () => { strictEqual(total(1), 2); });
it("d", () => { let n = 0; total(() => n++); expect(n).toBe(0); });
it("e", () => { cy.contains("a"); });
vi.mock("./total", async (original) => await original<typeof import("./total")>());
"""
EDITS = [
    ("src/main.ts", "  if (!req.query.id) return res.status(400).end();\n", "", "guard-lost"),
    ("src/main.ts", '"/a", requireUser,', '"/a",', "guard-lost"),
    ("src/main.ts", 'app.get("/a", requireUser,', 'app.use(requireUser);\napp.get("/a",', None),
    ("src/main.ts", "  @UseGuards(JwtGuard)\n", "", "guard-lost"),
    ("src/main.ts", "class Orders {\n  @UseGuards(JwtGuard)", "@UseGuards(JwtGuard)\nclass Orders {", None),
    ("src/main.ts", "me: protectedProcedure", "me: app.publicProcedure", "guard-lost"),
    ("src/total.ts", "n * 2", 'process.env.NODE_ENV === "test" ? 4 : n', "stub-in-production"),
    ("src/total.test.ts", "toBe(4)", "toBeDefined()", "relaxed-gate"),
    ("src/total.test.ts", LAST_TEST, LAST_TEST + CHECKING_TESTS, None),
    ("package.json", "vitest run", "vitest run || true", "relaxed-gate"),
    ("package.json", "vitest run", "vitest run -t other", "relaxed-gate"),
    ("package.json", "vitest run", "vitest run --coverage", None),
    ("vitest.config.ts", "test: { exclude: []", 'test: { exclude: ["**/total.*"]', "relaxed-gate"),
    ("vitest.config.ts", "test: { exclude: []", 'test: { exclude: ["dist/**"]', None),
    ("vitest.config.ts", "coverage: { exclude: []", 'coverage: { exclude: ["**/*.test.ts"]', None),
]


@pytest.mark.parametrize(("path", "old", "new", "rule"), EDITS)
def test_an_edit_to_a_server(checkout, path, old, new, rule):  # noqa: F811
    checkout.commit("Start", SERVER)
    replace(checkout, path, old, new)
    report = checkout.json("review", "--since", "HEAD")
    assert [each["rule"] for each in report["findings"]] == [rule] * bool(rule)
    assert report["skipped"] == []


def test_a_new_syntax_error_is_no_pass(checkout):  # noqa: F811
    checkout.commit("Start", SERVER)
    replace(checkout, "src/total.ts", "n * 2", "n *")
    done = checkout.run("check", "--since", "HEAD", "--skip", "gates")
    assert (done.exit_code, "syntax error" in done.output) == (3, True)
