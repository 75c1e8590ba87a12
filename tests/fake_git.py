"""A private repository on loopback: git's own HTTP backend and an LFS store, behind the token."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fake_github import TOKEN

CREDENTIALS = "basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


class GitServer(ThreadingHTTPServer):
    def __init__(self, origin):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = origin
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.remote = f"{self.url}/{origin.root.name}/.git"
        self.answers = []
        origin.git("config", "uploadpack.allowFilter", "true")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def checkout(self, branch, depth=1, filter="", sparse=(), cone=True, lfs=None):
        """The shell commands of actions/checkout with `persist-credentials: false`."""
        git = f"git -c 'http.{self.url}/.extraheader=AUTHORIZATION: {CREDENTIALS}'"
        options = f"--filter={filter or 'blob:none'} " if filter or sparse else ""
        options += f"--depth={depth}" if depth else ""
        commands = ["git init -q .", f"git remote add origin {self.remote}"]
        commands += ["git lfs install --local --skip-repo" if lfs is not None else "true"]
        commands += [
            f"{git} fetch -q --no-tags {options} origin +{branch}:refs/remotes/pull/7/merge"
        ]
        if sparse and cone:
            commands += [f"git sparse-checkout set {' '.join(sparse)}"]
        elif sparse:
            commands += ["git config core.sparseCheckout true"]
            commands += [f"echo {each} >> .git/info/sparse-checkout" for each in sparse]
        commands += [f"GIT_LFS_SKIP_SMUDGE={int(not lfs)} {git} checkout -q --force pull/7/merge"]
        return " && ".join(commands)


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_all("Authorization") != [CREDENTIALS]:
            return self.reply(401, ['WWW-Authenticate: Basic realm="GitHub"'], b"")
        if "/info/lfs/" in self.path:
            return self.lfs(body)
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.origin.root.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True)
        headers, _, data = done.stdout.partition(b"\r\n\r\n")
        return self.reply(200, headers.decode().split("\r\n"), data)

    def lfs(self, body):
        if self.command == "GET":
            store = self.server.origin.root / ".git/lfs/objects"
            return self.reply(200, [], next(store.rglob(self.path[-64:])).read_bytes())
        objects = json.loads(body)["objects"]
        for each in objects:
            href = f"{self.server.remote}/info/lfs/objects/{each['oid']}"
            each["actions"] = {"download": {"href": href}}
        data = json.dumps({"objects": objects}).encode()
        return self.reply(200, ["Content-Type: application/vnd.git-lfs+json"], data)

    def reply(self, status, headers, data):
        self.server.answers.append(status)
        self.send_response(status)
        for header in (*headers, f"Content-Length: {len(data)}"):
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass
