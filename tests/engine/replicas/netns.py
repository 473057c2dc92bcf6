"""Network namespaces with no route out, so that whatever Ray tries, it reaches no other machine."""

import ipaddress
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil
import pytest

from tests.engine.probes import SCRIPTS, announced_url

PORT = 8000


class NetworkNamespace:
    def __init__(self, pid, url, is_mapped):
        self.url = url  # leads to PORT inside
        self._net = Path(f"/proc/{pid}/net")
        self._pid = pid
        as_user = ["--user", "--preserve-credentials"] if is_mapped else []
        self._enter = ["nsenter", f"--target={pid}", "--net", *as_user]

    def link(self, other, *addresses):
        """Joins the two by a virtual cable named `cable`, with an address at each end and no gateway."""
        self.ip(f"link add cable type veth peer name cable netns {other._pid}")
        for end, address in zip((self, other), addresses, strict=True):
            end.ip(f"address add {address}/24 dev cable")
            end.ip("link set cable addrgenmode none")  # IPv6's own discovery would count as trying to leave
            end.ip("link set cable up")

    def ip(self, arguments):
        subprocess.run([*self._enter, "ip", *arguments.split()], check=True)

    def command(self, script, *arguments):
        return [*self._enter, SCRIPTS / script, *map(str, arguments)]

    def run(self, script, *arguments, **options):
        command = self.command(script, *arguments)
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    @contextmanager
    def starting(self, *arguments, **options):
        with NamedTemporaryFile() as log:
            process = subprocess.Popen(self.command("livepath", "serve", *arguments), stderr=log, **options)
            try:
                yield Server(process, Path(log.name).read_text)
            finally:
                process.terminate()
                process.wait(120)
            assert "Traceback" not in Path(log.name).read_text(), Path(log.name).read_text()

    @contextmanager
    def serving(self, *arguments, **options):
        with self.starting(*arguments, **options) as server:
            announced_url(server.process, server.read_log)
            yield server

    def processes(self):
        """All but the bridge."""
        ours, found = os.readlink(f"/proc/{self._pid}/ns/net"), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if process.pid != self._pid and os.readlink(f"/proc/{process.pid}/ns/net") == ours:
                    found.append(process)
        return found

    def listeners(self):
        """The address and port of each."""
        tables = [self._net / name for name in ("tcp", "tcp6") if (self._net / name).exists()]
        rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        return [_endpoint(row[1]) for row in rows if row[3] == "0A"]

    def attempts_to_leave(self):
        """The kernel counts each connection or packet for which there was no route."""
        names, values = (line.split() for line in (self._net / "snmp").read_text().splitlines()[:2])
        six = (self._net / "snmp6").read_text() if (self._net / "snmp6").exists() else ""
        return int(values[names.index("OutNoRoutes")]) + sum(map(int, re.findall(r"NoRoutes\s+(\d+)", six)))


class Server:
    def __init__(self, process, read_log):
        self.process = process
        self.read_log = read_log

    def replica(self, rank):
        return psutil.Process(
            int(re.findall(rf"Replica {rank} is ready: process (\d+)", self.read_log())[-1])
        )


def _endpoint(text):
    digits, port = text.split(":")
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return getattr(address, "ipv4_mapped", None) or address, int(port, 16)


def _flags_that_isolate():
    for flags in (["--net"], ["--net", "--map-root-user"]) if shutil.which("unshare") else ():
        if subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode == 0:
            return flags
    pytest.skip("Ray runs only in a network namespace, and `unshare` cannot make one here")


@contextmanager
def network_namespace(beside=None):
    """One made `beside` another shares its user namespace, so that the two can be linked."""
    flags, bridge = _flags_that_isolate(), Path(__file__).with_name("bridge.py")
    unshare = [*beside._enter, "unshare", "--net"] if beside else ["unshare", *flags]
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen(
            [*unshare, sys.executable, "-P", bridge, str(listener.fileno()), str(PORT)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        ) as holder,
    ):
        assert holder.stdout.readline() == b"ready\n"
        assert os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net")
        netns = NetworkNamespace(holder.pid, f"http://127.0.0.1:{listener.getsockname()[1]}", len(flags) > 1)
        try:
            yield netns
        finally:
            for process in netns.processes():  # what a failed test left
                with suppress(psutil.Error):
                    process.kill()
