"""Roots that are not production: tests, examples and benchmarks."""

from functools import partial

from livepath_audit.analysis.python.flow import globals as globals_
from livepath_audit.analysis.python.flow.state import Flow
from livepath_audit.analysis.python.frameworks import FRAMEWORKS


def add_test_roots(flow: Flow) -> None:
    """Run a module that is not production code, and then its tests."""
    role, body = flow.module.role, globals_.module_frame(flow)
    for frame in (body, *globals_.script_frames(flow)):
        flow.add_root(frame.body, role.value, role)
    for framework in FRAMEWORKS:
        body.when_run(partial(framework.run_tests, body))
