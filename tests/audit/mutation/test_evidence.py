"""Evidence covers everything that a catch rests on, and must agree with itself."""

import json

import pytest

from tests.audit.mutation.conftest import PYTEST, commit, results

EVIDENCE = ".agents/evidence/STOCK.json"
GATE = f"""
    command = "{PYTEST} tests/test_wiring.py"
    covers = ["shop/rules.py"]

    [[mutations]]
    caller = "shop/orders.py::place"
    callee = "check_stock"
"""
FIXTURE = "import pytest\n@pytest.fixture(autouse=True)\ndef stock(): return open('tests/stock.txt').read()\n"


def state(shop):
    return shop.json("status")["rows"][0]["evidence"]


@pytest.fixture
def recorded(shop):
    files = {"pytest.ini": "[pytest]\n", "tests/conftest.py": FIXTURE, "tests/stock.txt": "1"}
    results(shop.write({".agents/gates/STOCK.toml": GATE, **files}), "--record")
    assert state(shop) == "fresh"
    return shop


def test_the_runner_its_fixtures_and_the_mutated_file_are_covered(recorded):
    for path in (
        "pytest.ini",
        "tests/conftest.py",
        "tests/stock.txt",
        "shop/orders.py",
        "conftest.py",
        "tox.ini",
    ):
        file = recorded.root / path
        before = file.read_text() if file.exists() else None
        file.write_text(f"{before or ''}# changed\n")
        assert state(recorded) == "stale", path
        file.unlink() if before is None else file.write_text(before)
    assert state(recorded.write({"README.md": "", "other/conftest.py": ""})) == "fresh"


def test_evidence_that_contradicts_itself_is_stale(recorded):
    text = (recorded.root / EVIDENCE).read_text()
    for edit in (
        'document["results"] = [{"outcome": "red"}]',
        'del document["covers"]["shop/orders.py"]',
        'result["mutant"]["exit_status"] = 0',
        'result["mutant"].update(failing_tests=[], tests={"passed": 1})',
        'result["baseline"]["exit_status"] = 1',
        'result["outcome"] = "timeout"',
        'result["command"] = "true"',
        'result["loaded"] = False',
        'result["hashes"]["shop/orders.py"]["original"] = "0"',
        'result["hashes"] = {}',
    ):
        document = json.loads(text)
        exec(edit, {"document": document, "result": document["results"][0]})
        assert state(recorded.write({EVIDENCE: json.dumps(document)})) == "stale", edit


def test_evidence_of_the_first_release_is_fresh_until_its_runner_changes(recorded):
    document = json.loads((recorded.root / EVIDENCE).read_text())
    del document["covers_runner"]
    for path in ("pytest.ini", "tests/conftest.py", "tests/stock.txt"):
        del document["covers"][path]
    assert state(recorded.write({EVIDENCE: json.dumps(document)})) == "fresh"
    commit()
    assert state(recorded) == "fresh"
    recorded.write({"pytest.ini": "[pytest]\naddopts = -k nothing\n"})
    commit()
    assert state(recorded) == "stale"
