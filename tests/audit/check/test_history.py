import pytest

from tests.audit.check.conftest import MAIN, OPT_IN, TRIM, TRIM_TEST, WIRED


def changes(checkout, *arguments):
    return [(each["subject"], each["verdict"]) for each in checkout.json("history", *arguments)["changes"]]


@pytest.fixture
def story(checkout):
    checkout.app(MAIN).commit("Start")
    checkout.commit("Write", {"app/cache.py": TRIM})
    checkout.commit("Test", {"tests/test_cache.py": TRIM_TEST})
    checkout.commit("Offer", {"app/cli.py": OPT_IN})
    checkout.commit("Wire", {"app/cli.py": WIRED})
    checkout.commit("Document", {"README.md": "# App"})
    checkout.commit("Grow", {"app/other.py": "x = 1"})
    checkout.commit("Tidy", {"app/cli.py": MAIN})
    return checkout


def test_the_commits_in_which_the_verdict_changed(story):
    assert changes(story, "app.cache.trim") == [
        ("Write", "unreached"),
        ("Test", "test-only"),
        ("Offer", "opt-in"),
        ("Wire", "production"),
        ("Tidy", "test-only"),
    ]
    text = story.run("history", "app/cache.py::trim").stdout
    assert "test-only -> opt-in (TRIM)" in text
    assert f"{story.git('rev-parse', 'HEAD')[:12]}  " in text


@pytest.mark.parametrize("limit", [("--since", "HEAD~2"), ("--max-commits", "2")])
def test_a_limit_is_not_taken_for_the_beginning(story, limit):
    oldest, tidy = story.json("history", "trim", *limit)["changes"]
    assert (oldest["before"], oldest["verdict"]) == (None, "production")
    assert (tidy["before"], tidy["verdict"]) == ("production", "test-only")


def test_a_function_is_followed_through_a_move_to_its_removal(shop):
    shop.commit("Start", {"app/cli.py": WIRED, "tests/test_cache.py": ""})
    shop.git("mv", "app/cache.py", "app/pool.py")
    shop.commit("Move", {"app/cli.py": WIRED.replace("cache", "pool")})
    shop.commit("Remove", {"app/pool.py": "", "app/cli.py": MAIN})
    assert changes(shop, "app.pool.trim") == [("Start", "production"), ("Remove", "absent")]


@pytest.mark.parametrize("path", ["app/run.py", "app/hop.py"])
def test_a_commit_that_does_not_parse_is_passed_over(shop, path):
    hop = "import app.{0}\n\ndef main():\n    app.{0}.main()\n"
    files = {"app/cli.py": hop.format("hop"), "app/hop.py": hop.format("run"), "app/run.py": WIRED}
    shop.commit("Start", files)
    broken = shop.commit("Break", {path: files[path] + "def (:"})
    shop.commit("Mend", files)
    assert changes(shop, "trim") == [("Start", "production")]
    assert f"{broken[:12]} was passed over" in shop.run("history", "trim").stdout


def test_cpp(checkout):
    code = "namespace kv { void trim() {} }\nint main() { %s }\n"
    checkout.commit("Write", {"main.cpp": code % ""})
    checkout.commit("Wire", {"main.cpp": code % "kv::trim();"})
    assert changes(checkout, "kv::trim") == [("Write", "unreached"), ("Wire", "production")]


def test_a_shallow_clone_says_that_it_is_one(shop):
    shop.commit("Start")
    shop.commit("Wire", {"app/cli.py": WIRED})
    history = shop.json("history", "trim", str(shop.shallow_clone().root))
    assert [each["before"] for each in history["changes"]] == [None]
    assert "shallow" in history["notes"][0]


def test_wrong_calls(shop):
    def refusal(symbol):
        result = shop.run("history", symbol)
        assert result.exit_code == 2
        return result.stderr

    assert "not in a git checkout" in refusal("trim")
    shop.commit("Start", {"app/other.py": TRIM})
    assert "ambiguous: app.cache.trim, app.other.trim" in refusal("trim")
    assert "no function is named 'gone'" in refusal("gone")
