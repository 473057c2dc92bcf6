import pytest

FOUR_GUARDS = {
    "src/graph.h": """
        #pragma once
        #include <string>
        namespace graph {
        struct Config { std::string draft_model; };
        class CaptureScope {
         public:
          CaptureScope() { ++depth(); }
          ~CaptureScope() { --depth(); }
          static int& depth();
        };
        class Head {
         public:
          void step();
        };
        void decode_parity();
        void prefill_parity();
        void layer_parity();
        }
        """,
    "src/graph.cpp": """
        #include "graph.h"
        namespace graph {
        void
        Head::step() {
          CaptureScope scope;
        }
        void decode_parity() { CaptureScope scope; }
        void prefill_parity() {
          CaptureScope scope;
          layer_parity();
        }
        void layer_parity() { CaptureScope scope; }
        }
        """,
    "src/main.cpp": """
        #include "graph.h"
        static void serve(const graph::Config& config) {
          if (!config.draft_model.empty()) graph::Head().step();
        }
        int main(int argc, char** argv) {
          graph::Config config;
          for (int i = 1; i + 1 < argc; ++i)
            if (std::string(argv[i]) == "--draft-model") config.draft_model = argv[++i];
          serve(config);
        }
        """,
    "tests/parity_test.cpp": """
        #include "graph.h"
        TEST(Parity, Decode) { graph::decode_parity(); }
        TEST(Parity, Prefill) { graph::prefill_parity(); }
        """,
}


def test_four_guards_are_kept_apart(repo):
    result = repo.write(FOUR_GUARDS).run("reachability")
    assert "4 guards: 0 production, 1 opt-in (--draft-model), 3 test-only" in result.stdout
    assert result.exit_code == 1


def test_a_symbol_is_at_the_line_of_its_name_and_a_guard_has_its_chain(repo):
    report = repo.write(FOUR_GUARDS).report()
    step = next(each for each in report["symbols"] if each["name"] == "graph::Head::step")
    assert (step["path"], step["line"], step["language"]) == ("src/graph.cpp", 4, "cpp")
    assert report["roots"] == [{"name": "main", "path": "src/main.cpp", "line": 5, "kind": "main"}]
    assert [(hop["symbol"], hop["path"], hop["line"]) for hop in report["guards"][0]["chain"]] == [
        ("main", "src/main.cpp", 9),
        ("serve", "src/main.cpp", 3),
        ("graph::Head::step", "src/graph.cpp", 5),
    ]


@pytest.mark.parametrize("subject", ["graph::Head::step", "Head::step", "Head.step", "src/graph.cpp:5"])
def test_why_shows_the_chain_and_the_setting(repo, subject):
    shown = repo.write(FOUR_GUARDS).run("why", subject).stdout
    assert "--draft-model" in shown
    assert shown.index("src/main.cpp:9") < shown.index("src/main.cpp:3")


def test_why_names_the_callers_that_do_not_count(repo):
    shown = repo.write(FOUR_GUARDS).run("why", "layer_parity").stdout
    assert "test-only" in shown
    assert "graph::prefill_parity" in shown


def test_graph_has_the_edges_of_dead_code_and_needs_no_roots(repo):
    repo.write(
        {"a.cpp": "struct S { S() {} ~S() {} };\nstatic void f() { S s; }\nstatic void g() {\n f();\n}\n"}
    )
    edges = [(e["caller"], e["callee"], e["line"], e["certainty"]) for e in repo.json("graph")["edges"]]
    assert edges == [("f", "S::S", 2, "exact"), ("f", "S::~S", 2, "exact"), ("g", "f", 4, "exact")]


def test_without_library_an_export_is_flagged_public(repo):
    files = {
        "include/a.h": "void api();",
        "a.cpp": '#include "a.h"\nvoid api() {}\nvoid own() {}\nint main() {}',
    }
    symbols = repo.write(files).symbols()
    assert [(symbols[name]["verdict"], symbols[name]["public"]) for name in ("api", "own")] == [
        ("unreached", True),
        ("unreached", False),
    ]
    assert repo.verdicts("--library") == {"api": "production", "own": "unreached", "main": "production"}


def test_test_helpers_among_the_sources_are_not_listed(repo):
    files = {
        "src/main.cc": "int main() {}",
        "src/attest.cc": "void attest() {}",
        "src/testutil.h": "#include <gtest/gtest.h>\nvoid expect_sorted();",
        "src/testutil.cc": '#include "testutil.h"\nvoid expect_sorted() { assert(false); }',
    }
    assert repo.write(files).verdicts() == {"main": "production", "attest": "unreached"}


def test_a_kernel_takes_the_verdict_of_its_python_caller(repo):
    files = {
        "tests/test_kernels.py": "from app import _C\ndef test_it(): _C.reference(0)",
        "csrc/kernels.cpp": """
            void fast(int n) { assert(n); }
            void reference(int n) { assert(n); }
            PYBIND11_MODULE(_C, m) { m.def("fast", &fast); m.def("reference", &reference); }
            """,
    }
    guards = repo.app("from app import _C\ndef main(): _C.fast(1)", files).report()["guards"]
    assert [(each["verdict"], [hop["symbol"] for hop in each["chain"]]) for each in guards] == [
        ("production", ["app.cli.main", "fast"]),
        ("test-only", ["tests.test_kernels.test_it", "reference"]),
    ]
