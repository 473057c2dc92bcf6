"""C, C++ and Rust mutants, really built and run."""

import subprocess

import pytest

STOCK = {
    "orders.cpp": """
        bool in_stock(int wanted, int stock) { return wanted <= stock; }

        int place(int wanted, int stock) {
          if (!in_stock(wanted, stock)) return -1;
          return stock - wanted;
        }
        """,
    "check.cpp": """
        int place(int wanted, int stock);

        int main(int n, char**) { return n == 1 ? place(1, 3) != 2 : n == 2 && place(5, 1) != -1; }
        """,
    "unused.cpp": "int twice(int x) { return 2 * x; }\n",
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.16)
        project(shop CXX)
        add_library(orders SHARED orders.cpp)
        add_executable(check check.cpp)
        target_link_libraries(check orders)
        enable_testing()
        add_test(NAME arithmetic COMMAND check)
        add_test(NAME refusal COMMAND check refusal)
        """,
}
BUILD = "c++ -Wall -Wextra -Werror orders.cpp check.cpp -o check"
THE_GUARD = ("--guard", "orders.cpp:4")


@pytest.mark.parametrize(
    ("command", "outcome", "line_ran"),
    [("./check refusal", "red", None), ("./check", "green", True), ("./check no call", "green", False)],
)
def test_a_rebuilt_mutant(repo, mutate, command, outcome, line_ran):
    repo.write(STOCK)
    result = mutate(*THE_GUARD, "--build", BUILD, command=command)
    assert (result["outcome"], result["loaded"], result["line_ran"]) == (outcome, True, line_ran)


def test_stale_binaries_and_files_outside_the_build(repo, mutate):
    repo.write(STOCK)
    subprocess.run(f"{BUILD} && cp check old", shell=True, check=True)
    assert "--build" in mutate(*THE_GUARD, command="./check refusal")["message"]
    assert mutate(*THE_GUARD, "--build", BUILD, command="./old refusal")["outcome"] == "not-loaded"
    assert (
        mutate("--replace", "unused.cpp:1", "2", "3", "--build", BUILD, command="./check")["outcome"]
        == "not-loaded"
    )


def test_a_compile_error_inside_the_command_is_broken(repo, mutate):
    repo.write(STOCK)
    assert (
        mutate("--replace", "orders.cpp:5", "stock", "absent", command=f"{BUILD} && ./check")["outcome"]
        == "broken"
    )


def test_a_configured_cmake_folder_moves_with_the_copy(repo, mutate):
    repo.write(STOCK)
    subprocess.run("cmake -S . -B build && cmake --build build", shell=True, check=True, capture_output=True)
    result = mutate(*THE_GUARD, "--build", "cmake --build build", command="ctest --test-dir build")
    assert (result["outcome"], result["failing_tests"]) == ("red", ["refusal"])
    assert (result["baseline"]["tests"]["passed"], result["mutant"]["tests"]["passed"]) == (2, 1)
    assert mutate(*THE_GUARD, command="ctest --test-dir build -R absent")["outcome"] == "vacuous"


C_PRELUDE = """static int calls;
static int count(int x) { return ++calls + x; }
"""
CPP_PRELUDE = """static int calls;
inline int count(int x) { return ++calls + x; }
inline int& cell() { return ++calls; }
struct Scope { explicit Scope(int) { ++calls; } ~Scope() {} };
struct Handle { explicit Handle(int) {} };
inline Handle wrap(Handle handle) { ++calls; return handle; }
inline Handle open() { ++calls; return Handle(1); }
#define CHECK(x) do { if (!(x)) ++calls; } while (0)
"""
RUST_PRELUDE = """#![deny(warnings)]
#![allow(dead_code)]
static CALLS: std::sync::atomic::AtomicI32 = std::sync::atomic::AtomicI32::new(0);
fn count(x: i32) -> i32 { CALLS.fetch_add(1, std::sync::atomic::Ordering::SeqCst) + x }
fn parse() -> Result<i32, String> { Ok(count(1)) }
struct Scope;
impl Scope { fn new() -> Scope { count(0); Scope } }
"""
# Each program exits 0 if the call happened, and 9 if all went well without it.
PROGRAMS = {
    "c": (C_PRELUDE + "int main(void) {\n", "return calls ? 0 : 9; }", "cc -Wall -Werror"),
    "cpp": (CPP_PRELUDE + "int main() {\n", "return calls ? 0 : 9; }", "c++ -std=c++17 -Wall -Werror"),
    "rs": (
        RUST_PRELUDE + "fn main() -> Result<(), String> {\n",
        "std::process::exit(if count(0) > 0 { 0 } else { 9 }) }",
        "rustc --edition 2021",
    ),
}


def mutated_program(repo, mutate, suffix, body, option, *more):
    head, tail, compiler = PROGRAMS[suffix]
    repo.write({f"a.{suffix}": f"{head}{body}\n{tail}\n"})
    site = f"a.{suffix}:{len(head.splitlines()) + 1}"
    return mutate(option, site, *more, "--build", f"{compiler} a.{suffix} -o a", command="./a")


@pytest.mark.parametrize(
    ("suffix", "body", "callee"),
    [
        ("c", "if (count(1) < 0) return 1;", "count"),
        ("cpp", "int only = 1; if (only) count(only); else return 1;", "count"),
        ("cpp", "int x = 5; x = count(x); if (x < 5) return 1;", "count"),
        ("cpp", "cell() += 1;", "cell"),
        ("cpp", "Handle kept = wrap(Handle(1)); (void)kept;", "wrap"),
        ("cpp", "Scope scope(1);", "Scope"),
        ("rs", "let only = 1; count(only);", "count"),
        ("rs", "parse()?;", "parse"),
        ("rs", "let x = parse()?; assert!(x >= 0);", "parse"),
        ("rs", 'println!("{}", count(1) + 1);', "count"),
        ("rs", "let _scope = Scope::new();", "Scope::new"),
    ],
)
def test_a_deleted_call_leaves_a_mutant_that_builds(repo, mutate, suffix, body, callee):
    result = mutated_program(repo, mutate, suffix, body, "--call", "--callee", callee)
    assert (result["outcome"], result["mutant"]["exit_status"]) == ("red", 9)


def test_a_value_with_no_default_is_a_stated_trap(repo, mutate):
    result = mutated_program(repo, mutate, "cpp", "Handle kept = open(); (void)kept;", "--call")
    assert (result["outcome"], "no default" in result["message"]) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("suffix", "body"),
    [
        ("cpp", "if (calls == 0) { return 0; }"),
        ("cpp", "if (int none = calls; none == 0) return 0;"),
        ("cpp", "if (int one = calls + 1) { return one - 1; }"),
        ("cpp", "if (calls) { (void)0; } else { return 0; }"),
        ("cpp", "CHECK(calls > 0);"),
        ("cpp", "Scope scope{1};"),
        ("rs", "if std::env::args().count() > 0 { return Ok(()); }"),
        ("rs", "if let Some(_) = std::env::args().next() { return Ok(()); }"),
        ("rs", "assert!(count(1) > 0);"),
    ],
)
def test_a_disabled_guard_lets_the_program_go_on(repo, mutate, suffix, body):
    result = mutated_program(repo, mutate, suffix, body, "--guard")
    assert (result["outcome"], result["mutant"]["exit_status"]) == ("red", 9)


CRATE = """{attribute}
pub fn check(wanted: i32) -> Result<(), String> {{ if wanted > 1 {{ Err("no".into()) }} else {{ Ok(()) }} }}
pub fn place(wanted: i32) -> Result<i32, String> {{
    check(wanted)?;
    Ok(wanted)
}}
#[test]
fn rule() {{ assert!(check(1).is_ok() && check(2).is_err()); }}
#[test]
fn wiring() {{ assert!(place(2).is_err()); }}
"""


@pytest.mark.parametrize("attribute", ["#![allow(unused)]", "#![forbid(unsafe_code)]"])
def test_cargo(repo, mutate, attribute):
    manifest = '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n'
    repo.write({"Cargo.toml": manifest, "src/lib.rs": CRATE.format(attribute=attribute)})
    call, cargo = ("--call", "src/lib.rs:4"), "cargo test --offline --lib"
    survivor = mutate(*call, command=f"{cargo} rule")
    assert (survivor["outcome"], survivor["loaded"], survivor["line_ran"]) == ("green", True, False)
    if "allow" in attribute:
        caught = mutate(*call, command=cargo)
        assert (caught["outcome"], caught["failing_tests"], caught["mutant"]["tests"]["passed"]) == (
            "red",
            ["wiring"],
            1,
        )
        assert mutate(*call, command=f"{cargo} absent")["outcome"] == "vacuous"
        assert mutate("--replace", "src/lib.rs:5", "wanted", "absent", command=cargo)["outcome"] == "broken"


def test_a_method_without_a_body_is_refused_as_such(repo):
    repo.write({"buf.rs": "trait Buf {\n    fn advance(&mut self);\n}\n"})
    result = repo.run("mutate", "--guard", "buf.rs::Buf::advance", "--", "true")
    assert (result.exit_code, "without a body" in result.stderr) == (2, True)
