"""The walk-through for coding agents runs as printed."""

import os
import subprocess
import sys
from pathlib import Path

from markdown_it import MarkdownIt

PAGE = Path(__file__).parents[3] / "docs/audit/agents.md"


def test_each_step_prints_what_the_page_shows(checkout):
    section = PAGE.read_text().partition("## A walk-through")[2].partition("\n## ")[0]
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    statuses = []
    for fence in (each for each in MarkdownIt().parse(section) if each.type == "fence"):
        if fence.info == "sh":
            done = subprocess.run(
                ["sh", "-ec", fence.content], env=environment, capture_output=True, text=True
            )
            statuses.append(done.returncode)
        else:
            assert done.stdout + done.stderr == fence.content
    assert statuses == [0, 2, 2, 0]
