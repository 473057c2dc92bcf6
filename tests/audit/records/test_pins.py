import pytest

from tests.audit.records.support import check, found, messages, part

FILE = ".agents/oracles/vllm.md"
PIN = {
    "id": "vllm",
    "role": "primary",
    "upstream": "https://example.invalid/vllm",
    "scope": "Everything",
    "pin": "9f3c2ab",
    "pin_label": "0.26",
    "pinned_on": "2026-03-04",
    "gateable": "yes",
    "evidence": "runs/vllm.txt",
}


def block(**changes):
    lines = "".join(f"{key} = {value}\n" for key, value in {**PIN, **changes}.items() if value is not None)
    return f"```oracle-pin\n{lines}```\n"


def pins(repo, text):
    return check(repo.write({FILE: text, "runs/vllm.txt": "ok"}), "pins")


def test_good_pins_are_counted(repo):
    other = block(id="sglang", role="secondary", pin="unpinned", gateable="no", evidence="#41")
    report = pins(repo, f"{block()}\n{other}\n```parity-pin\nvllm_commit = 9f3c2ab0\ntorch = 2.9\n```\n")
    assert (report["findings"], part(report, "pins")["checked"]) == ([], 3)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (block(scope=None), 1, "gives no scope"),
        (block(colour="red"), 11, "unknown key 'colour'"),
        (block(role="secondary"), 3, "one oracle must be primary"),
        (block() + block(id="sglang"), 14, "only one oracle may be primary"),
        (block() + block(role="secondary"), 13, "already pinned"),
        (block(pin="main"), 6, "needs a fixed revision"),
        (block(pin="UNPINNED"), 6, "needs a fixed revision"),
        (block(pinned_on="March"), 8, "not a date"),
        (block(gateable="maybe"), 9, "not yes or no"),
        (block(evidence="runs/gone.txt"), 10, "does not exist"),
        (block(gateable="no"), 10, "evidence = #N"),
        (block() + "```parity-pin\nvllm_commit = 1234567\n```", 13, "differs from the pin"),
        (block() + "```parity-pin\nvllm_commit = latest\n```", 13, "not a commit hash"),
    ],
)
def test_a_bad_pin_is_named_with_its_line(repo, text, line, cause):
    report = pins(repo, text)
    assert found(report) == [("bad-pin", FILE, line)]
    assert cause in messages(report)


@pytest.mark.parametrize("extra", ["some prose", "id = again"])
def test_a_malformed_block(repo, extra):
    assert found(pins(repo, block().replace("role", f"{extra}\nrole"))) == [("malformed-record", FILE, 3)]
