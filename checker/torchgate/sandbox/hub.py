"""A server on loopback through which workloads can read the Hugging Face Hub, and only read."""

from __future__ import annotations

import json
import re
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import requests
import urllib3

from torchgate.model.peers import Peer

DEFAULT_ENDPOINT = "https://huggingface.co"
# This one request reads, though it is a POST.
_LISTING = re.compile(r"/api/(models|datasets|spaces)/([\w.-]+/){1,2}paths-info/[^/?]+")
_CREATING = "/api/repos/create"
_ASKED = ("authorization", "accept", "accept-encoding", "content-type", "range", "user-agent")
# Without Xet's headers, a client downloads through this server.
_NOT_PASSED_ON = re.compile(r"connection|keep-alive|transfer-encoding|set-cookie|x-xet-.*")
_OF_FIRST_ANSWER = ("x-repo-commit", "x-linked-etag", "x-linked-size")
_TIMEOUT = 300


class HubProxy(ThreadingHTTPServer):
    """It holds no token. The workload sends the user's own, as it would to the Hub."""

    def __init__(self, upstream: str, may_send: Callable[[int, Peer], bool]) -> None:
        """`may_send` gets the client's port, and says whether its workload may write to the Hub."""
        super().__init__(("127.0.0.1", 0), _Request)
        self.upstream = upstream.rstrip("/")
        self.may_send = may_send
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Request(BaseHTTPRequestHandler):
    server: HubProxy

    def handle(self) -> None:
        with suppress(OSError, urllib3.exceptions.HTTPError):  # The client sees a short answer.
            super().handle()

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        reads = self.command in ("GET", "HEAD") or (
            self.command == "POST" and _LISTING.fullmatch(self.path)
        )
        url = urlsplit(self.server.upstream)
        hub = Peer(url.hostname or "", url.port)
        if not self.path.startswith("/"):
            self._reply(400, "not a path")
        elif reads or self.server.may_send(self.client_address[1], hub):
            self._forward(body)
        elif self.path == _CREATING:
            # Trainer makes its repository before its first step, and takes this for "it exists".
            asked = json.loads(body)
            name = f"{asked.get('organization') or 'torchgate'}/{asked.get('name')}"
            self._reply(409, "not created", url=f"{self.server.endpoint}/{name}")
        else:
            self._reply(403, f"torchgate lets a workload only read from {hub}")

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_: object) -> None:
        pass

    def _forward(self, body: bytes) -> None:
        """Redirects are followed here, since the workload cannot reach the hosts that they name."""
        asked = {"accept-encoding": "identity"}
        asked |= {name: self.headers[name] for name in _ASKED if name in self.headers}
        url = self.server.upstream + self.path
        try:
            answer = requests.request(
                self.command, url, headers=asked, data=body, stream=True, timeout=_TIMEOUT
            )
        except requests.RequestException:
            return  # A client takes the lost connection for being offline, and uses its cache.
        with answer:
            headers = {name.lower(): value for name, value in answer.headers.items()}
            for each in answer.history:
                headers |= {n: each.headers[n] for n in _OF_FIRST_ANSWER if n in each.headers}
            if (links := headers.pop("link", "")) and "xet-" not in links:
                headers["link"] = links.replace(self.server.upstream, self.server.endpoint)
            self.send_response_only(answer.status_code)
            for name, value in headers.items():
                if not _NOT_PASSED_ON.fullmatch(name):
                    self.send_header(name, value)
            self.end_headers()
            shutil.copyfileobj(answer.raw, self.wfile, 1 << 20)

    def _reply(self, status: int, message: str, **more: str) -> None:
        body = json.dumps({"error": message, **more}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
