"""What Cargo.toml and CMakeLists.txt say about a build, and the errors in files that were pasted."""

import pytest


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ('option(FAST "Go (much) faster" OFF)', "opt-in"),
        ('if(UNIX)\n  OPTION(FAST "A \\"fast\\" path") # off\nendif()', "opt-in"),
        ('#[[\noption(FAST "Old" OFF)\n]]', "production"),
        ('option(FAST "Fast" ${DEFAULT})', "production"),
    ],
)
def test_a_cmake_option_that_is_off_makes_its_code_opt_in(repo, script, verdict):
    source = "static void fast(void) {}\nint main(void) {\n#ifdef FAST\n  fast();\n#endif\n}\n"
    assert repo.write({"CMakeLists.txt": script, "main.c": source}).verdicts()["fast"] == verdict


def test_without_autotests_a_file_under_tests_is_only_a_module(repo):
    manifest = '[package]\nname = "pool"\nautotests = false\n[[test]]\nname = "all"\n'
    files = {"tests/all.rs": "mod part;\n", "tests/part.rs": "#[test]\nfn evicts() { pool::evict(); }\n"}
    sources = {"src/main.rs": "fn main() {}\n", "src/lib.rs": "pub fn evict() { assert!(true); }\n"}
    (guard,) = repo.write({"Cargo.toml": manifest, **files, **sources}).report()["guards"]
    assert guard["chain"][0]["symbol"] == "all::part::evicts"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("library =\u00a0true\n", "no-break space"),
        ("exclude = [\u201ca\u201d]\n", "left double quotation mark"),
        ("```toml\nlibrary = true\n```\n", "Markdown code fence"),
    ],
)
def test_what_pasting_left_in_the_settings_is_named(repo, text, cause):
    result = repo.app("def main(): pass", {".agents/audit.toml": text}).run("reachability")
    assert (result.exit_code, cause in result.stderr) == (2, True)
