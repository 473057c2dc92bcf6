from tests.audit.check.conftest import owed_table
from tests.audit.records.support import SPEC

GATE = 'command = "pytest"\nneeds = ["gpu"]\n[[mutations]]\nguard = "app/cache.py::trim"\n'
MATRIX = "| ID | Spec | State |\n|---|---|---|\n| `KV-LOAD` | [spec](specs/loading.md) | `ACTIVE` |\n"


def test_rows_gates_and_debts_are_computed_from_the_records(shop):
    debts = owed_table(("Wiring", "", "W2"), ("Timing", "", "`KV-LOAD`"), ("~~Port~~ CLOSED", "", "W2"))
    shop.write({SPEC: debts, ".agents/gates/KV-TRIM.toml": GATE})
    shop.write({".agents/matrix.md": MATRIX, ".agents/specs/loading.md": "# Loading"})
    load, trim = shop.json("status")["rows"]
    assert (load["row"], load["state"], load["specs"]) == ("KV-LOAD", "ACTIVE", [".agents/specs/loading.md"])
    assert (trim["row"], trim["mutations"], trim["evidence"]) == ("KV-TRIM", 1, "missing")
    assert [[debt["line"] for debt in row["owed"]] for row in (load, trim)] == [[5], [4]]
    text = shop.run("status").stdout
    assert "1 mutation, needs gpu" in text
    assert text.endswith("2 rows, 1 with a gate, 0 with fresh evidence, 2 open debts\n")


def test_nothing_to_report_on_is_no_pass(shop):
    assert shop.run("status").exit_code == 3


def test_a_malformed_record_is_named_with_its_line(shop):
    result = shop.write({SPEC: "# Trim", ".agents/matrix.md": MATRIX + "| `KV-B` | - |\n"}).run("status")
    assert ".agents/matrix.md:4" in result.stderr
