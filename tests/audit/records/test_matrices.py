import pytest

from tests.audit.records.support import CODE, SETTINGS, SPEC, check, found, messages, part, rules

MATRIX = ".agents/engine-matrix.md"
ROW = {
    "ID": "`KV-TRIM`",
    "Item": "Drop idle pages \\| blocks",
    "Upstream code/tests": "`vllm/cache.py:31`",
    "Our code": "`src/kv/pool.cpp:5`; `app/cache.py::evict`",
    "Our tests/evidence": "`tests/test_cache.py::test_trim`",
    "Spike/spec": "[trim](specs/KV-TRIM.md)",
    "State": "`DONE`",
    "Owner": "`CLAIM-KV-TRIM`",
}


def table(*rows):
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


@pytest.fixture
def matrix(repo):
    def run(text, *options):
        return check(repo.write({**CODE, SPEC: "# Trim\n## Design\n", MATRIX: text}), "matrices", *options)

    return run


def test_columns_are_found_by_header_and_summaries_are_left_alone(matrix):
    summary = "| State | Rows |\n|---|---|\n| `DONE` | 2 |\n"
    other = dict(reversed({**ROW, "ID": "`MODEL-qwen3-dense`", "Item": "word " * 3000}.items()))
    report = matrix(f"{summary}\n{table(ROW)}\n{table(other)}", "--only", "anchors")
    assert (report["findings"], part(report, "matrices")["checked"]) == ([], 2)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"State": "`FINISHED`"}, ["unknown-state"]),
        ({"State": "`READY` `DONE`"}, ["unknown-state"]),
        ({"State": "-"}, ["unknown-state"]),
        ({"State": "`BLOCKED` on `SERVE-ASYNC`"}, []),
        ({"State": "**done** (was `ACTIVE`)"}, []),
        ({"Spike/spec": "[trim](specs/gone.md)"}, ["row-without-spec"]),
        ({"ID": "`KV-NEW`", "Spike/spec": "-"}, ["row-without-spec"]),
        ({"ID": "`KV-NEW`", "Spike/spec": "planned: specs/x.md", "State": "`READY`"}, ["row-without-spec"]),
        ({"ID": "`KV-NEW`", "Spike/spec": "planned: specs/x.md", "State": "`INVENTORIED`"}, []),
        ({"Our code": "-"}, ["row-without-code"]),
        ({"Our code": "`app/cache.py::gone`"}, ["row-without-code"]),
        ({"Our code": "src/kv/pool.cpp:5; app/cache.py"}, []),
        ({"Our tests/evidence": "run by hand"}, ["row-without-test"]),
        ({"Our tests/evidence": "`app/cache.py::evict`"}, ["row-without-test"]),
        ({"Our tests/evidence": "-", "State": "`ACTIVE`"}, []),
        ({"Owner": "-", "State": "`ACTIVE`"}, ["row-without-owner"]),
        ({"ID": "-"}, ["malformed-record"]),
        ({"Item": "a | b"}, ["malformed-record"]),
    ],
)
def test_a_row_has_what_its_state_promises(matrix, cells, expected):
    assert found(matrix(table({**ROW, **cells}))) == [(rule, MATRIX, 3) for rule in expected]


def test_ids_are_unique_across_files(repo, matrix):
    repo.write({".agents/model-matrix.md": table(ROW)})
    report = matrix(table(ROW))
    assert found(report) == [("duplicate-row", ".agents/model-matrix.md", 3)]
    assert f"{MATRIX}:3" in messages(report)


def test_our_columns_may_mention_upstream_beside_our_code(matrix):
    cells = {"Our code": "`app/cache.py::evict`, like `vllm/hash.py:4`; `src/old/heap.cpp:4`"}
    rows = table({**ROW, **cells}, {**ROW, "ID": "`B-1`", "Our code": "`lib/a.py:1`", "State": "`PARTIAL`"})
    report = matrix(rows, "--only", "anchors")
    assert [each["message"].split()[0] for each in report["findings"]] == [
        "`src/old/heap.cpp:4`",
        "`lib/a.py:1`",
    ]


def test_stricter_rules_are_settings(repo, matrix):
    repo.write({SETTINGS: 'row-rules = ["claim", "ledger", "commit"]\nspec-sections = ["Design", "Gates"]'})
    report = matrix(table(ROW, {**ROW, "ID": "`KV-B`", "State": "`SPIKE`", "Owner": "Ada"}))
    assert rules(report) == [
        "row-without-spec",
        "row-without-ledger",
        "row-without-owner",
        "row-without-owner",
    ]
    assert "lacks the sections Gates" in messages(report)


def test_the_states_are_a_setting(repo, matrix):
    repo.write({SETTINGS: 'states = ["shipped"]'})
    report = matrix(table({**ROW, "State": "`SHIPPED`"}, {**ROW, "ID": "`KV-B`"}))
    assert found(report) == [("unknown-state", MATRIX, 4)]


def test_a_table_without_its_ruler_is_named_with_its_line(matrix):
    header, _, row = table(ROW).splitlines()
    assert found(matrix(f"# Rows\n\n{header}\n{row}\n")) == [("malformed-record", MATRIX, 3)]
