"""The SDK's own client drives `audit mcp`."""

import os
import sys

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.audit.check.conftest import WIRED


def test_every_tool_answers_and_follows_edits(shop):
    shop.write({"app/__init__.py": f"open({str(shop.root.parent / 'ran')!r}, 'w').close()\n"}).commit("Start")
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "livepath_audit", "mcp"], env=dict(os.environ)
    )
    answers = {}

    async def drive():
        async with Client(stdio_client(server)) as client:

            async def ask(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return "error: " * result.is_error + result.content[0].text

            answers["marks"] = {
                e.name: e.annotations.read_only_hint for e in (await client.list_tools()).tools
            }
            answers["dead"], answers["unknown"] = await ask("dead_code"), await ask("why", symbol="nothing")
            assert await ask("dead_code", path=str(shop.root / "app")) == answers["dead"]
            answers["whole"] = await ask("check")
            shop.write({"app/cli.py": WIRED})
            answers["why"], answers["live"] = await ask("why", symbol="trim"), await ask("dead_code")
            answers["check"], answers["affected"] = (
                await ask("check", since="HEAD"),
                await ask("affected", since="HEAD"),
            )
            answers["ran"] = (shop.root.parent / "ran").exists()
            command = f"{sys.executable} -c 'import app.cli; app.cli.main()'"
            answers["mutate"] = await ask("mutate", call="app/cli.py:5", callee="trim", command=command)

    anyio.run(drive)
    assert answers["marks"] == {
        "why": True,
        "dead_code": True,
        "check": True,
        "affected": True,
        "mutate": False,
    }
    assert "app/cache.py:1: unreached-code: app.cache.trim is test-only" in answers["dead"]
    assert answers["unknown"].startswith("error: ")
    assert "no function is named 'nothing'" in answers["unknown"]
    assert answers["whole"].startswith("Failed")
    assert answers["why"].startswith("app.cache.trim (app/cache.py:1) is production")
    assert answers["live"] == "0 clusters of dead code."
    assert answers["check"].startswith("Passed")
    assert "of 1 test" in answers["affected"]
    assert not answers["ran"]
    assert answers["mutate"].startswith("Failed.\ngreen")
