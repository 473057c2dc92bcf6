"""Times `audit hook` and `audit mcp` after an edit, as shares of a cold run. Give it a clone to edit."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

_AUDIT = ["-P", "-m", "livepath_audit"]
_REPEATS = 3
# How long an agent is taken to think between an edit and its next question, in seconds.
_PAUSE = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("file", help="The Python file to which functions are added.")
    options = parser.parse_args()
    file = options.clone / options.file
    original, seconds = file.read_bytes(), dict[str, list[float]]()

    def edit() -> str:
        name = f"added_{file.stat().st_size}"
        file.write_bytes(file.read_bytes() + f"\n\ndef {name}():\n    return 1\n".encode())
        return name

    def run(label: str, status: int, *arguments: str) -> None:
        started = time.monotonic()
        command = [sys.executable, *_AUDIT, *arguments]
        done = subprocess.run(command, cwd=options.clone, input=b"{}", capture_output=True)
        assert done.returncode == status, done.stderr
        seconds.setdefault(label, []).append(time.monotonic() - started)
        print(f"{label}: {seconds[label][-1]:.2f} s", file=sys.stderr)

    async def ask() -> None:
        arguments = [*_AUDIT, "mcp", str(options.clone)]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(stdio_client(server)) as client:
            await client.call_tool("dead_code", {})
            for tool, pause in (("why", 0), ("why", _PAUSE), ("check", _PAUSE)) * _REPEATS:
                await anyio.sleep(1)
                name = edit()
                question = {"symbol": name} if tool == "why" else {"since": "HEAD"}
                await anyio.sleep(pause)
                started = time.monotonic()
                assert not (await client.call_tool(tool, question)).is_error
                seconds.setdefault(f"{tool}, {pause} s after an edit", []).append(time.monotonic() - started)

    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        try:
            run("cold", 0, "reachability")
            for label in ("hook, first on this base", *["hook"] * _REPEATS):
                edit()
                run(label, 2, "hook", "--since", "HEAD")
            anyio.run(ask)
        finally:
            file.write_bytes(original)
    for label, own in seconds.items():
        print(f"{label}: {statistics.median(own):.2f} s, {statistics.median(own) / seconds['cold'][0]:.3f}")


if __name__ == "__main__":
    main()
