"""The walk-through in the docs runs as printed."""

import os
import subprocess
from pathlib import Path

from markdown_it import MarkdownIt

from tests.audit.mutation.conftest import PYTHON

PAGE = Path(__file__).parents[3] / "docs/audit/mutation.md"


def test_each_step_prints_what_the_page_shows(tmp_path):
    fences = [
        token
        for token in MarkdownIt().parse(PAGE.read_text().partition("## Mutations")[0])
        if token.type == "fence"
    ]
    path = os.pathsep.join([os.path.dirname(PYTHON), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    statuses = []
    for fence in fences:
        if fence.info == "sh":
            done = subprocess.run(
                ["sh", "-ec", fence.content], cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            statuses.append(done.returncode)
        else:
            assert done.stdout == fence.content
    assert statuses == [0, 1, 0]
