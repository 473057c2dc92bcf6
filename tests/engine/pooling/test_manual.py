import re
import shlex
from pathlib import Path

from tests.engine.probes import serving

MANUAL = Path(__file__).parents[3] / "docs/engine/embeddings.md"


def test_the_retrieval_example_runs_as_printed(capsys):
    command, client, offline = re.findall(r"```\w+\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    with serving(*shlex.split(command.replace("\\\n", ""))) as url:
        exec(client.replace("http://127.0.0.1:8000", url), {})
    best, answer = capsys.readouterr().out.split("\n", 1)
    assert best == "On Saturday the library opens at 10." and "10" in answer

    exec(offline, {})
    size, river, city = map(float, capsys.readouterr().out.split())
    assert size == 384 and river > city
