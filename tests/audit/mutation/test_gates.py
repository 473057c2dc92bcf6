"""Declared gates, their evidence, and mutations derived from a change."""

import json
import os

import pytest

from tests.audit.mutation.conftest import PYTHON, VERIFY, results, snapshot

GATE = ".agents/gates/STOCK.toml"
CALL = '[[mutations]]\ncaller = "shop/orders.py::place"\ncallee = "check_stock"\n'
GUARD = '[[mutations]]\nguard = "shop/rules.py::check_stock"\ntext = "out of stock"\n'
TOKEN = '[[mutations]]\nreplace = "shop/rules.py::check_stock"\nold = ">"\nnew = "<"\n'


def gate(*mutations, command=VERIFY, head=""):
    return f"command = '{command}'\n{head}\n" + "\n".join(mutations)


def outcomes(shop, *arguments, exit_code=0):
    return [(each["gate"], each["outcome"]) for each in results(shop, *arguments, exit_code=exit_code)]


def test_gates_name_calls_and_survive_shifting_lines(shop):
    weak = gate(CALL, command=f'{PYTHON} -c "import shop.orders"')
    shop.write({GATE: gate(CALL, GUARD, TOKEN), ".agents/gates/WEAK.toml": weak})
    orders = shop.root / "shop/orders.py"
    orders.write_text(
        "# A new first line.\n" + orders.read_text() + "\n\ndef other():\n    check_stock(0, 0)\n"
    )
    assert outcomes(shop, exit_code=1) == [("STOCK", "red")] * 3 + [("WEAK", "green")]
    (only,) = results(shop, "weak", exit_code=1)
    assert (only["line"], only["diff"].count("\n-  ")) == (6, 1)


def test_no_gate_is_not_a_pass(shop):
    assert results(shop, exit_code=3) == []


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_one_baseline_for_each_command(shop, tmp_path, jobs):
    shop.write({GATE: gate(CALL, GUARD, TOKEN, command=f"echo >> {tmp_path}/runs; {VERIFY}")})
    assert outcomes(shop, "--jobs", jobs) == [("STOCK", "red")] * 3
    assert len((tmp_path / "runs").read_text()) == 1 + 3 * 3  # Each catch is confirmed by two more runs.


def test_jobs_run_at_the_same_time(shop, tmp_path):
    meet = (
        f"touch {tmp_path}/at-$$; until [ $(ls {tmp_path} | grep -c at-) -ge 2 ]; do sleep 0.02; done; exit 1"
    )
    shop.write({GATE: gate(CALL, GUARD, command=f"{VERIFY} || {{ {meet}; }}")})
    assert outcomes(shop, "-j", "2") == [("STOCK", "red")] * 2


def test_builds_are_incremental(shop, tmp_path):
    build = f"mkdir -p out; test -f out/once || {{ touch out/once; echo >> {tmp_path}/cold; }}"
    shop.write({GATE: gate(CALL, GUARD, head=f"build = '{build}'")})
    assert outcomes(shop) == [("STOCK", "red")] * 2
    assert len((tmp_path / "cold").read_text()) == 1


def test_shards_share_out_the_mutations(shop):
    shop.write({GATE: gate(CALL, GUARD, TOKEN)})
    first, second = (results(shop, "--shard", shard) for shard in ("1/2", "2/2"))
    assert [first[0], *second, *first[1:]] == results(shop)
    assert results(shop, "--shard", "4/4", exit_code=3) == []


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """A stand-in for nvidia-smi, which finds a GPU or does not."""
    tool = tmp_path / "bin/nvidia-smi"
    tool.parent.mkdir()
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")

    def fit(present):
        tool.write_text("#!/bin/sh\n" + ("echo 'Test Card, 1.2'" if present else "exit 9"))
        tool.chmod(0o755)

    return fit


def test_a_gate_whose_need_is_missing_must_be_owed_or_have_fresh_evidence(shop, gpu):
    shop.write({GATE: gate(CALL, head='needs = ["gpu"]'), ".agents/gates/HOST.toml": gate(GUARD)})
    not_run = [("HOST", "red"), ("STOCK", "not-run")]
    gpu(False)
    assert outcomes(shop, exit_code=1) == not_run

    gpu(True)
    before = snapshot(shop.root)
    assert outcomes(shop, "STOCK", "--record") == [("STOCK", "red")]
    file = shop.root / ".agents/evidence/STOCK.json"
    assert set(snapshot(shop.root)) - set(before) == {file, file.parent}
    assert json.loads(file.read_text())["results"][0]["machine"]["gpus"] == [
        {"name": "Test Card", "driver": "1.2"}
    ]

    gpu(False)
    assert outcomes(shop) == not_run
    assert outcomes(shop, "STOCK", exit_code=3) == not_run[1:]
    for covered in ("shop/rules.py", "verify.py", GATE):
        text = (shop.root / covered).read_text()
        shop.write({covered: text + "# changed\n"})
        assert "evidence is stale" in results(shop, exit_code=1)[1]["message"]
        shop.write({covered: text.replace("\n", "\r\n").encode()})
        assert outcomes(shop) == not_run

    file.unlink()
    shop.write({".agents/specs/STOCK.md": "## Owed\n- The gate `STOCK` needs a GPU. Owner: `STOCK`.\n"})
    assert "owed at .agents/specs/STOCK.md:2" in results(shop)[1]["message"]


def test_evidence_of_a_survivor_excuses_nothing(shop, gpu):
    shop.write({GATE: gate(CALL, command=f'{PYTHON} -c "import shop.orders"', head='needs = ["gpu"]')})
    gpu(True)
    assert outcomes(shop, "--record", exit_code=1) == [("STOCK", "green")]
    gpu(False)
    assert outcomes(shop, exit_code=1) == [("STOCK", "not-run")]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("command = 'true'\n\n[[mutations]\n", "STOCK.toml:3"),
        (gate(), "STOCK.toml:1: a gate needs at least one"),
        (gate(CALL, head="control = []"), "STOCK.toml:2: unknown key 'control'; did you mean 'controls'"),
        (gate(CALL, head="needs = 'gpu'"), "STOCK.toml:2: needs must be a list"),
        (CALL, "STOCK.toml:1: command is missing"),
        (gate(CALL, CALL.replace("callee", "calle")), "STOCK.toml:9: unknown key 'calle'"),
        (gate(CALL + "patch = 'a'"), "STOCK.toml:3: a mutation needs exactly one"),
        (gate(CALL.replace("::place", ":5")), "STOCK.toml:4: caller names a line"),
        (
            gate(GUARD, CALL.replace("place", "gone")),
            "STOCK.toml:7: shop/orders.py::gone: no such definition",
        ),
        (gate(CALL.replace("check_stock", "gone")), "STOCK.toml:3: shop/orders.py::place: no call to gone"),
    ],
    ids=range(10),
)
def test_a_malformed_gate_is_named_with_its_line(shop, text, complaint):
    done = shop.write({GATE: text}).run("mutate")
    assert done.exit_code == 2
    assert complaint in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_gate_saved_on_windows(shop, encoding):
    text = gate(CALL.replace('"shop/orders.py::place"', r"'shop\orders.py::place'"))
    shop.write({".agents/gates/STOCK.TOML": text.replace("\n", "\r\n").encode(encoding)})
    assert outcomes(shop) == [("STOCK", "red")]


def checked(shop, *arguments, exit_code):
    done = shop.run("check", "--only", "gates", "--format", "json", *arguments)
    assert done.exit_code == exit_code, done.output
    results = json.loads(done.stdout)
    (part,) = [part for part in results["parts"] if part["name"] == "gates"]
    return part["status"], part["checked"], [finding["rule"] for finding in results["findings"]]


@pytest.mark.parametrize(
    ("text", "exit_code", "expected"),
    [
        (gate(CALL, GUARD), 0, ("passed", 2, [])),
        (gate(CALL, command=f'{PYTHON} -c "import shop.orders"'), 1, ("failed", 1, ["gate-green"])),
        (gate(CALL, head=f"controls = ['{VERIFY}']"), 1, ("failed", 1, ["gate-control-red"])),
        (gate(CALL.replace("check_stock", "gone")), 1, ("failed", 0, ["gate-stale"])),
        (gate(CALL, head="needs = ['gpu']"), 1, ("failed", 0, ["gate-not-run"])),
        (gate(CALL, command="exit 77"), 3, ("could-not-check", 1, [])),
    ],
    ids=["red", "green", "control-red", "stale", "not-run", "vacuous"],
)
def test_check_runs_the_gates(shop, gpu, text, exit_code, expected):
    gpu(False)
    assert checked(shop.write({GATE: text}), exit_code=exit_code) == expected


def test_check_may_rerun_only_what_is_stale(shop, tmp_path):
    runs = tmp_path / "runs"
    shop.write({GATE: gate(CALL, command=f"echo >> {runs}; {VERIFY}")})
    results(shop, "--record")
    assert checked(shop, "--stale-only", exit_code=0) == ("passed", 0, [])
    assert "0 mutations, 1 more trusted from stored evidence" in shop.run("check", "--stale-only").stdout
    assert len(runs.read_text()) == 1 + 3
    shop.write({"verify.py": "import shop.orders\n"})
    assert checked(shop, "--stale-only", exit_code=1) == ("failed", 1, ["gate-green"])


def test_a_survivor_is_an_annotation_on_its_line(shop):
    shop.write({GATE: gate(CALL, command=f'{PYTHON} -c "import shop.orders"')})
    assert (
        "::error file=shop/orders.py,line=5,title=gate-green::"
        in shop.run("mutate", "--format=github").stdout
    )
