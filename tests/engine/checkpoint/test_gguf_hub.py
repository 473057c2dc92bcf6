"""`org/repo:TYPE`, against a stand-in for the Hub."""

import hashlib
import http.server
import json
import os
import threading
from urllib.parse import urlparse

import pytest

from livepath import LLM, SamplingParams
from tests.engine.gguf_files import save_gguf
from tests.engine.probes import run


@pytest.fixture
def hub(tiny, tmp_path):
    """The environment that points at it, and the files that it has sent."""
    (tmp_path / "Q4_K_M").mkdir()
    save_gguf(tiny, tmp_path / "Q4_K_M/m.Q4_K_M.gguf", split_max_tensors=12)
    files = {file.relative_to(tmp_path).as_posix(): file.read_bytes() for file in tmp_path.rglob("*.gguf")}
    files |= dict.fromkeys(["m.UD-Q4_K_M.gguf", "m.IQ4_K_M.gguf", "mmproj-Q4_K_M.gguf"], b"other")
    sent = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = urlparse(self.path).path
            name = path.partition("/resolve/")[2].partition("/")[2]
            listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
            body = files[name] if name else json.dumps(listing).encode()
            self.send_response(200 if "org/m-GGUF" in path else 404)
            self.send_header("X-Repo-Commit", "1" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return name, body

        def do_GET(self):
            name, body = self.do_HEAD()
            sent.extend(filter(None, [name]))
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
        }
        yield os.environ | own | {"HF_HUB_OFFLINE": "0"}, sent
        server.shutdown()


def chat(name, environment):
    return run("livepath", "chat", name, "--temperature=0", "--max-tokens=1", input="hi", env=environment)


def test_only_the_named_type_is_downloaded_and_then_works_offline(hub, tiny):
    environment, sent = hub
    (expected,) = LLM(tiny).chat(
        [{"role": "user", "content": "hi"}], SamplingParams(temperature=0, max_tokens=1)
    )
    for offline in "01":
        done = chat("org/m-GGUF:q4_k_m", environment | {"HF_HUB_OFFLINE": offline})
        assert (done.returncode, done.stdout) == (0, expected.outputs[0].text + "\n"), done.stderr
    assert sent == [f"Q4_K_M/m.Q4_K_M-0000{part}-of-00002.gguf" for part in (1, 2)]


def test_a_missing_type_lists_the_files(hub):
    message = chat("org/m-GGUF:Q8_0", hub[0]).stderr
    assert message.startswith(
        "Error: org/m-GGUF has no GGUF file for Q8_0. Its GGUF files are: Q4_K_M/m.Q4_K_M"
    )
