"""What the tests of the records and of `audit check` share."""

SPEC = ".agents/specs/KV-TRIM.md"
SETTINGS = ".agents/audit.toml"
POOL = """
    #include "pool.h"

    namespace kv {
    // Drops the oldest page.
    int Pool::Evict(int pages) {
      free_ += pages;
      return Refill();
    }

    int Pool::Refill() { return Foreign(free_); }
    // Shrink is only talked about.
    }  // namespace kv
"""
CODE = {
    "src/kv/pool.cpp": POOL,
    "src/kv/pool.h": "namespace kv {\nclass Pool {\n int Evict(int);\n int Refill();\n int free_;\n};\n}\n",
    "app/cache.py": """
        from os import getcwd
        LIMIT = 4

        class Cache:
            def trim(self):
                return getcwd()  # see vanished

        def evict():
            pass
    """,
    "src/ring.rs": "struct Ring;\nimpl Ring {\n    fn turn(&self) {}\n}\n",
    "tests/test_cache.py": "def test_trim():\n    assert True\n",
}


def check(repo, part, *options):
    return repo.json("check", "--only", part, *options)


def found(report):
    return [(each["rule"], each["path"], each["line"]) for each in report["findings"]]


def rules(report):
    return [each["rule"] for each in report["findings"]]


def messages(report):
    return "\n".join(each["message"] for each in report["findings"])


def part(report, name):
    return next(each for each in report["parts"] if each["name"] == name)
