"""The summaries of JavaScript's and Go's test runners, as they print them."""

import pytest

from livepath_audit.mutation.counts import failed_to_build, failing_tests, read_counts

RUNS = {
    "vitest": (
        " FAIL  a.test.ts > s > refusal\n\n      Tests  1 failed | 2 passed | 3 skipped (6)\n",
        ["a.test.ts > s > refusal"],
    ),
    "jest": (
        "  \u25cf s \u203a refusal\n\nTests:       1 failed, 3 skipped, 2 passed, 6 total\n",
        ["s \u203a refusal"],
    ),
    "mocha": (
        "  2 passing (5ms)\n  3 pending\n  1 failing\n\n  1) s\n       refusal:\n     AssertionError\n",
        ["s refusal"],
    ),
    "playwright": (
        "  1) a.spec.ts:1:2 \u203a refusal \u2500\u2500\n\n  1 failed\n  3 skipped\n  2 passed (1.2s)\n",
        ["a.spec.ts:1:2 \u203a refusal"],
    ),
    "node": ("not ok 3 - refusal\n# pass 2\n# fail 1\n# cancelled 0\n# skipped 2\n# todo 1\n", ["refusal"]),
    "go": (
        "--- FAIL: TestA (0.00s)\n--- PASS: TestB (0.00s)\n"
        + "    --- PASS: TestB/one (0.00s)\n" * 2
        + "--- SKIP: TestC (0.00s)\n" * 3,
        ["TestA"],
    ),
}


@pytest.mark.parametrize("runner", RUNS)
def test_counts_and_failing_tests(runner):
    output, failing = RUNS[runner]
    counts = read_counts(output)
    assert (counts.passed, counts.failed, counts.skipped) == (2, 1, 3)
    assert (failing_tests(output), failed_to_build(output)) == (failing, False)


@pytest.mark.parametrize(
    "output",
    [
        "No tests found, exiting with code 0\n",
        "  0 passing (0ms)\n",
        "ok  \tshop\t0.002s [no tests to run]\n",
    ],
)
def test_a_run_of_no_test_has_no_pass(output):
    assert read_counts(output).passed == 0
