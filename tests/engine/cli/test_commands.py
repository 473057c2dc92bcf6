"""The installed commands, as a user runs them."""

import dataclasses
import http.server
import os
import re
import shutil
import socket
import threading

import pytest

from livepath import LLM, SamplingParams, _native
from livepath.config import EngineSettings, ServerSettings
from tests.engine.checkpoints import SMOL, edited_copy
from tests.engine.probes import run


def assert_one_message(result, complaint):
    assert result.returncode == 1
    assert re.fullmatch(f"Error: .*{complaint}.*\n", result.stderr), result.stderr


@pytest.mark.parametrize(
    "command", [["serve"], ["livepath"], ["livepath", "chat"], ["livepath", "bench"]], ids=" ".join
)
def test_help_imports_no_torch(command):
    result = run(*command, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout.startswith("Usage:")
    assert "click" in result.stderr
    assert "torch" not in result.stderr


def test_every_setting_has_a_flag():
    usage = run("serve", "--help").stdout
    for field in (*dataclasses.fields(EngineSettings), *dataclasses.fields(ServerSettings)):
        assert f"--{field.name.replace('_', '-')} " in usage.replace(",", " ")


def test_the_help_is_grouped_with_the_common_flags_first():
    common, *groups = run("serve", "--help").stdout.partition("Common options:\n")[2].split("\n\n")
    assert all(flag in common for flag in ("--host", "--port", "--api-key", "--max-model-len", "--threads"))
    assert common.count("\n  -") < 12
    (parallel,) = (group for group in groups if group.startswith("Tensor parallelism:"))
    assert all(flag in parallel for flag in ("--nnodes", "--headless"))


def test_a_missing_folder(tmp_path):
    assert_one_message(run("serve", tmp_path / "absent", "--port", 0), "absent' was not found")


class EmptyHub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


def test_a_missing_hub_model():
    with http.server.HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
        result = run("serve", "nobody/nothing", "--port", 0, env=os.environ | endpoint)
        hub.shutdown()
    assert_one_message(result, "'nobody/nothing' was not found: there is no such folder or Hub repository")


def test_an_unsupported_architecture(tiny, tmp_path):
    folder = edited_copy(tiny, tmp_path, model_type="mamba", architectures=["MambaForCausalLM"])
    assert_one_message(run("serve", folder, "--port", 0), "unsupported architecture MambaForCausalLM")


def test_a_truncated_weight_file(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    os.truncate(folder / "model.safetensors", 100_000)
    assert_one_message(run("serve", folder, "--port", 0), "model.safetensors is truncated")


def test_a_taken_port(tiny):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_message(run("serve", tiny, "--port", port), f"Port {port} is already in use")


def test_chat_remembers_until_cleared():
    lines = ["My name is Ada.", "What is my name?", "/clear", "", "What is my name?", "/exit", "unread"]
    result = run("livepath", "chat", SMOL, "--temperature", 0, "--max-tokens", 12, input="\n".join(lines))
    llm, params = LLM(SMOL), SamplingParams(temperature=0, max_tokens=12)

    def answer(*texts):
        turns = [
            {"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)
        ]
        return llm.chat(turns, params)[0].outputs[0].text

    greeting = answer(lines[0])
    assert result.stdout == f"{greeting}\n{answer(lines[0], greeting, lines[1])}\n{answer(lines[1])}\n"


def test_chat_goes_on_after_an_overlong_line(tiny):
    result = run(
        "livepath", "chat", tiny, "--max-model-len", "0.1k", "--max-tokens", 1, input="a" * 200 + "\nhi\n"
    )
    assert_one_message(result, "maximum context length is 100 tokens")
    assert result.stdout.endswith("\n")


def test_the_native_kernels_are_the_default_with_their_fastest_cache(tiny):
    assert f"native {_native.instruction_sets()[0]} kernels" in LLM(tiny)._engine.description
    for name in _native.instruction_sets():
        described = LLM(tiny, instruction_set=name)._engine.description
        assert ("int16 cache" in described) == (name in ("avx512_vnni", "avx_vnni", "avx2"))
        assert "int16" not in LLM(tiny, instruction_set=name, kv_cache_dtype="bfloat16")._engine.description


def test_bench_prints_both_speeds_at_each_batch_size(tiny):
    result = run("livepath", "bench", tiny, "--runs", 1, "--threads", 1, "--instruction-set", "portable")
    rows = [line.split() for line in result.stdout.splitlines()[-3:]]
    assert "native portable kernels, bfloat16, 1 thread;" in result.stdout
    assert [row[0] for row in rows] == ["1", "8", "32"]
    assert all(0 < float(speed) < float("inf") for row in rows for speed in row[1:])
