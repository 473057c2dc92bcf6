from pathlib import Path

import pytest

from tests.audit.annotated import files_of, mismatches, programs_in

PROGRAMS = programs_in(Path(__file__).with_name("programs"))
MANIFEST = {"package.json": '{"name": "app", "private": true, "scripts": {"start": "node dist/main.js"}}'}


@pytest.mark.parametrize("title", PROGRAMS)
def test_the_report_agrees_with_the_marks(repo, title):
    files, options = files_of(PROGRAMS[title], "src/main.ts")
    assert mismatches(repo, MANIFEST | files, options) == {}
