import pytest

FOUR_GUARDS = {
    "Cargo.toml": '[package]\nname = "app"\n',
    "src/graph.rs": """
        struct CaptureScope;
        impl CaptureScope { fn enter() -> Self { CaptureScope } }
        impl Drop for CaptureScope { fn drop(&mut self) {} }
        pub struct Head;
        impl Head {
            #[inline]
            pub fn
            step(&self) {
                let _scope = CaptureScope::enter();
            }
        }
        fn decode_parity() { let _scope = CaptureScope::enter(); }
        fn prefill_parity() {
            let _scope = CaptureScope::enter();
            layer_parity();
        }
        fn layer_parity() { let _scope = CaptureScope::enter(); }
        #[cfg(test)]
        mod tests {
            #[test]
            fn parity() { super::decode_parity(); super::prefill_parity(); }
        }
        """,
    "src/main.rs": """
        mod graph;
        #[derive(clap::Parser)]
        struct Config { #[arg(long)] draft_model: Option<String> }
        fn serve(config: &Config) {
            if config.draft_model.is_some() { graph::Head.step(); }
        }
        fn main() {
            serve(&Config::parse());
        }
        """,
}


def test_four_guards_are_kept_apart(repo):
    result = repo.write(FOUR_GUARDS).run("reachability")
    assert "4 guards: 0 production, 1 opt-in (--draft-model), 3 test-only" in result.stdout
    assert result.exit_code == 1


def test_a_symbol_is_at_the_line_of_its_name_and_a_guard_has_its_chain(repo):
    report = repo.write(FOUR_GUARDS).report()
    step = next(each for each in report["symbols"] if each["name"] == "app::graph::Head::step")
    assert (step["path"], step["line"], step["language"]) == ("src/graph.rs", 8, "rust")
    assert [(hop["symbol"], hop["path"], hop["line"]) for hop in report["guards"][0]["chain"]] == [
        ("app::main", "src/main.rs", 8),
        ("app::serve", "src/main.rs", 5),
        ("app::graph::Head::step", "src/graph.rs", 9),
    ]


@pytest.mark.parametrize("subject", ["app::graph::Head::step", "Head::step", "src/graph.rs:9"])
def test_why_shows_the_chain_and_the_setting(repo, subject):
    shown = repo.write(FOUR_GUARDS).run("why", subject).stdout
    assert "--draft-model" in shown
    assert shown.index("src/main.rs:8") < shown.index("src/main.rs:5")


def test_graph_has_the_edges_of_dead_code(repo):
    edges = {(e["caller"], e["callee"], e["line"]) for e in repo.write(FOUR_GUARDS).json("graph")["edges"]}
    assert ("app::graph::prefill_parity", "app::graph::layer_parity", 15) in edges


def test_a_broken_manifest_is_listed_and_the_usual_layout_still_holds(repo):
    report = repo.write(FOUR_GUARDS | {"Cargo.toml": "[package\n"}).report()
    assert [each["path"] for each in report["skipped"]] == ["Cargo.toml"]
    assert [each["verdict"] for each in report["guards"]] == ["opt-in", *["test-only"] * 3]
