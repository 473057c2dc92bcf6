"""A stand-in for the Hub or a mirror of it, on the loopback interface."""

import hashlib
import http.server
import json
import os
from urllib.parse import unquote, urlparse


class FakeHub(http.server.ThreadingHTTPServer):
    """As it starts, it is a bare mirror: it serves files of `main`, and says 404 to all else."""

    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = os.environ | {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(cache.parent),
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": "0",
        }
        self.repositories = {}
        self.api_routes = ()  # those of "tree" and "info" that it answers
        self.api_status = self.absent_status = 404
        self.absent_headers = {}
        self.outage = None  # a status for every request
        self.commit = "1" * 40
        self.sent = []
        self.token = None  # if set, every repository is private
        self.branches = {}  # the files of each branch other than main

    def publish(self, name, folder):
        files = (file for file in folder.rglob("*") if file.is_file())
        self.repositories[name] = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        return self.repositories[name]

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, headers, body = self._answer(unquote(urlparse(self.path).path))
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        if (body := self.do_HEAD()) and "/resolve/" in self.path:
            self.server.sent.append(unquote(self.path.partition("/resolve/main/")[2]))
        self.wfile.write(body)

    def _answer(self, path):
        hub = self.server
        if hub.outage:
            return hub.outage, {}, b""
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        name = "/".join(path.removeprefix("/api/models").split("/")[1:3])
        files = hub.repositories.get(name, {})
        if path.startswith("/api/"):
            route = "tree" if "/tree/" in path else "info"
            if route not in hub.api_routes or not files:
                return hub.api_status, {}, b""
            tree = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
            info = {"id": name, "siblings": [{"rfilename": each} for each in files]}
            return 200, {}, json.dumps(tree if route == "tree" else info).encode()
        branch, _, filename = path.partition("/resolve/")[2].partition("/")
        files = files if branch == "main" else hub.branches.get(branch, {})
        if (body := files.get(filename)) is None:
            return hub.absent_status, hub.absent_headers, b""
        commit = hub.commit if branch == "main" else "b" * 40
        return 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}, body

    def log_message(self, *arguments):
        pass
