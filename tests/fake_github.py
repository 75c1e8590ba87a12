"""The parts of GitHub's REST API that torchgate uses, on loopback, with faults on demand."""

import io
import json
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

REPO = "octo/models"
HEAD = "a" * 40
TOKEN = "ghs_" + "s3cret" * 6
APP_TOKEN, PERSONAL_TOKEN, READ_TOKEN = (
    "app-token-value",
    "personal-token-value",
    "read-token-value",
)
LOGINS = {
    TOKEN: "github-actions[bot]",
    READ_TOKEN: "github-actions[bot]",
    APP_TOKEN: "perf-app[bot]",
    PERSONAL_TOKEN: "octocat",
}
TOO_LONG = {
    "message": "Validation Failed",
    "errors": [{"field": "body", "message": "Body is too long (maximum is 65536 characters)"}],
}
REFUSED = {"message": "Resource not accessible by integration"}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


class FakeGitHub:
    def __init__(self):
        self.comments = []
        self.pulls = [
            {"number": 7, "head": {"sha": HEAD, "label": "octo:topic", "repo": {"id": 1}}}
        ]
        self.files = []
        # By file: its part of the pull request's diff.
        self.patches = {}
        self.review_comments = []
        self.runs = []
        self.artifacts = []
        self.requests = []
        self.faults = []
        self.next_id = 100
        self.released = threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)

    def __enter__(self):
        for server in self.servers:
            server.github = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def fail(self, method, pattern, status, times=1, body=None, headers=None, apply=False):
        """`status` may be "drop" or "hang". With `apply`, the request takes effect first."""
        self.faults += [(method, pattern, status, body or {}, headers or {}, apply)] * times

    def add_comment(self, body, login):
        self.next_id += 1
        self.comments.append({"id": self.next_id, "body": body, "user": {"login": login}})
        return self.comments[-1]

    def add_artifact(self, run, name, files, created_at="2026-01-01T10:00:00Z"):
        self.next_id += 1
        data = files if isinstance(files, bytes) else zipped(files)
        listed = {"id": self.next_id, "name": name, "expired": False, "created_at": created_at}
        self.artifacts.append((listed, run, data))

    def calls(self, method):
        return [path for verb, path, _ in self.requests if verb == method and "graphql" not in path]

    def route(self, method, path, query, token, body):
        if match := re.fullmatch(r"/blob/(\d+)", path):
            return 200, next(data for a, _, data in self.artifacts if a["id"] == int(match[1])), {}
        login = LOGINS.get(token)
        if not login:
            return 401, {"message": "Bad credentials"}, {}
        if path.endswith("/graphql"):
            return 200, {"data": {"viewer": {"login": login.removesuffix("[bot]")}}}, {}
        if path.endswith("/user"):
            return (200, {"login": login}, {}) if token == PERSONAL_TOKEN else (403, REFUSED, {})
        if method != "GET" and token == READ_TOKEN:
            return 403, REFUSED, {}
        rest = re.sub(rf"^(/api/v3)?/(repos/{REPO}|repositories/1)", "", path)
        if rest.startswith("/issues/"):
            return self._issues(method, rest, query, login, body)
        if rest.startswith(("/pulls/7/comments", "/pulls/comments/")):
            return self._review(method, rest, query, login, body)
        return self._read(rest, query)

    def _review(self, method, rest, query, login, body):
        if method == "GET":
            return self._page(self.review_comments, rest, query)
        if method == "POST":
            spans = re.findall(r"^@@ \S+ \+(\d+),(\d+)", self.patches.get(body["path"], ""), re.M)
            first, last = body.get("start_line", body["line"]), body["line"]
            if not any(int(a) <= first <= last < int(a) + int(n) for a, n in spans):
                return (
                    422,
                    {"message": "Validation Failed", "errors": ["line must be in the diff"]},
                    {},
                )
            self.next_id += 1
            self.review_comments.append(body | {"id": self.next_id, "user": {"login": login}})
            return 201, self.review_comments[-1], {}
        [comment] = [each for each in self.review_comments if rest.endswith(f"/{each['id']}")]
        if method == "DELETE":
            self.review_comments.remove(comment)
            return 204, b"", {}
        comment.update(body)
        return 200, comment, {}

    def _issues(self, method, rest, query, login, body):
        if body and len(body["body"]) > 65536:
            return 422, TOO_LONG, {}
        if rest == "/issues/7/comments":
            if method == "POST":
                return 201, self.add_comment(body["body"], login), {}
            return self._page(self.comments, rest, query)
        comment = next((c for c in self.comments if rest == f"/issues/comments/{c['id']}"), None)
        if comment is None:
            return 404, {"message": "Not Found"}, {}
        if method == "DELETE":
            self.comments.remove(comment)
            return 204, b"", {}
        comment["body"] = body["body"]
        return 200, comment, {}

    def _read(self, rest, query):
        if rest == "/pulls":
            return self._page(
                [p for p in self.pulls if p["head"]["label"] == query["head"]], rest, query
            )
        if rest == "/pulls/7":
            return 200, self.pulls[0], {}
        if rest == "/pulls/7/files":
            files = [{"filename": name, "patch": self.patches.get(name)} for name in self.files]
            return self._page(files, rest, query)
        if rest == "/actions/runs":
            return (
                200,
                {"workflow_runs": [r for r in self.runs if r["head_sha"] == query["head_sha"]]},
                {},
            )
        if match := re.fullmatch(r"/actions/runs/(\d+)(/artifacts)?", rest):
            if match[2]:
                # Every attempt's artifacts are listed, and a name can come more than once.
                listed = [a for a, run, _ in self.artifacts if run == int(match[1])]
                status, page, headers = self._page(listed, rest, query)
                return status, {"total_count": len(listed), "artifacts": page}, headers
            return 200, next(run for run in self.runs if run["id"] == int(match[1])), {}
        if match := re.fullmatch(r"/actions/artifacts/(\d+)/zip", rest):
            return 302, b"", {"Location": f"{self.storage_url}/blob/{match[1]}"}
        return 404, {"message": "Not Found"}, {}

    def _page(self, items, rest, query):
        page, size = int(query.get("page", 1)), min(int(query.get("per_page", 30)), 100)
        following = f"{self.url}/repositories/1{rest}?{urlencode(query | {'page': page + 1})}"
        headers = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
        return 200, items[(page - 1) * size : page * size], headers


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        github, url = self.server.github, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        github.requests.append((self.command, url.path, token))
        request = self.command, url.path, dict(parse_qsl(url.query)), token, body
        fault = next(
            (f for f in github.faults if f[0] == self.command and re.search(f[1], url.path)), None
        )
        if fault:
            github.faults.remove(fault)
            _, _, status, data, headers, apply = fault
            if apply:
                github.route(*request)
        else:
            status, data, headers = github.route(*request)
        if status == "hang":
            github.released.wait()
        if isinstance(status, str):
            return
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass
