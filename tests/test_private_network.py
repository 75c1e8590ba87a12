"""A sandboxed workload sends nothing to a peer that it did not start. All peers are local mocks."""

import hashlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import OFFLINE, Project
from test_private_files import BOTH, SCRIPT, command, profile

from torchgate.model.peers import Peer
from torchgate.sandbox.network import peers_of_runtime

COMMIT, WEIGHTS = "c" * 40, b"weights" * 1000


class Mock(BaseHTTPRequestHandler):
    """Notes each request. As a Hub, it sends downloads on to another server, as the real one does."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length") or 0))
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        is_file = "/resolve/" in self.path
        self.send_response(302 if is_file else 200)
        if is_file:
            self.send_header("Location", f"http://localhost:{self.server.files.server_port}/blob")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("X-Linked-Etag", hashlib.sha256(WEIGHTS).hexdigest())
            self.send_header("X-Linked-Size", len(WEIGHTS))
        self.send_header("Content-Length", 0 if is_file else len(WEIGHTS))
        self.end_headers()
        self.wfile.write(b"" if is_file or self.command == "HEAD" else WEIGHTS)

    do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.requests, server.peer = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


mock, files = pytest.fixture(name="mock")(serve), pytest.fixture(name="files")(serve)


def script(project, before="", during="pass"):
    project.write("train.py", SCRIPT.format(before=before, during=during))


def line_of(project, text):
    lines = (project.root / "train.py").read_text().splitlines()
    return f"train.py:{next(n for n, line in enumerate(lines, 1) if text in line)}"


UPLOADS = """
import queue, urllib.request
def put(path):
    urllib.request.urlopen(urllib.request.Request("http://{peer}" + path, b"x", method="PUT")).read()
metrics = queue.Queue()
def log():
    while True:
        put(metrics.get())
threading.Thread(target=log, daemon=True).start()
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
try:
    for step in range(100_000):
        model(torch.ones(64)).sum().backward()
        optimizer.step()
        metrics.put("/metrics")
        if step % 1000 == 0:
            put("/checkpoint")
            print(model(torch.ones(512, 64)).sum().item())
        if step % 500 == 499:
            done = subprocess.run(["git", "ls-remote", "http://{peer}/child"], check=True)
finally:
    put("/last")
"""


@pytest.mark.parametrize("machine", BOTH)
def test_periodic_and_last_uploads_are_refused_and_cost_no_measurement(project, mock, machine):
    project.write(
        "train.py", "import subprocess, threading, torch" + UPLOADS.format(peer=mock.peer)
    )
    project.write("workloads/w.py", "import torchgate\ntorchgate.script('train.py')")
    done = project.run(*command(machine, "update"), expect=0)
    assert mock.requests == []
    assert f"not allowed to send to {mock.peer}" in done.err
    (phase,) = project.baseline("cpu", "train")["phases"]["found"]
    assert (phase["period"], phase["cost"]["flops"]) == (1000, 2 * 512 * 64 * 64)
    assert not phase.get("partial")


@pytest.mark.parametrize(
    "sending",
    [
        "socket.create_connection(('127.0.0.1', {port})).sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')",
        "subprocess.run(['git', 'ls-remote', 'http://127.0.0.1:{port}/child'], check=True)",
    ],
)
def test_a_refusal_names_the_host_the_line_and_the_setting(project, mock, sending):
    script(project, f"import socket\n{sending.format(port=mock.server_port)}")
    done = profile(project, "overlay", expect=3)
    assert mock.requests == []
    refusal = f"{line_of(project, '127.0.0.1')} was not allowed to send to {mock.peer}"
    assert f'{refusal}. To let it, add network=["{mock.peer}"]' in " ".join(done.out.split())


def test_a_named_peer_is_reached_and_no_other(project, mock, files):
    fetch = "import urllib.request\nurllib.request.urlopen('http://{}/data').read()\n"
    script(project, fetch.format(mock.peer) + fetch.format(files.peer))
    done = profile(project, "landlock", "--network", f"localhost:{mock.server_port}", expect=3)
    assert mock.requests and not files.requests
    assert files.peer in done.out


OWN_AND_OTHERS = """
import multiprocessing, socket
server = socket.create_server(("", 0))
socket.create_connection(("localhost", server.getsockname()[1])).sendall(b"own")
assert server.accept()[0].recv(3) == b"own"
with multiprocessing.Manager() as manager:
    assert manager.list([1])[0] == 1
torch.distributed.TCPStore("127.0.0.1", 0, 1, True).set("key", "value")
udp, unix = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
for send in (
    lambda: udp.sendto(b"x", {udp}),
    lambda: udp.sendmsg([b"x"], [], 0, {udp}),
    lambda: udp.connect({udp}),
    lambda: unix.sendto(b"x", {unix!r}),
):
    try:
        send()
    except PermissionError:
        continue
    sys.exit("sent")
"""


@pytest.mark.parametrize("machine", [*BOTH, "unprivileged overlay"])
def test_its_own_servers_work_and_others_datagram_sockets_get_nothing(project, tmp_path, machine):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(f"\0{tmp_path}"[:100])
        script(project, OWN_AND_OTHERS.format(udp=udp.getsockname(), unix=unix.getsockname()))
        profile(project, machine, "--phase-budget", "0", expect=0)
        for each in (udp, unix):
            with pytest.raises(BlockingIOError):
                each.recv(1, socket.MSG_DONTWAIT)


# The checker's own resolver is replaced, and there is no network.
RESOLVING = """
import socket, sys
socket.getaddrinfo = lambda name, *_, **__: [(0, 0, 0, "", ("127.0.0.9", 0))]
from torchgate.cli.main import main
main()
"""


def test_only_named_hosts_are_looked_up(project):
    looking_up = """
import socket
assert socket.gethostbyname("data.example.invalid") == "127.0.0.9"
socket.getaddrinfo("metrics.other.invalid", 443)
"""
    script(project, looking_up)
    words = "profile", "--network", "*.example.invalid:443", "train.py"
    done = project.run(*OFFLINE, sys.executable, "-c", RESOLVING, *words, expect=3)
    refusal = f"{line_of(project, 'metrics')} was not allowed to send to metrics.other.invalid."
    assert refusal in " ".join(done.out.split())


HUB = """
import huggingface_hub as hub
assert open(hub.hf_hub_download("team/model", "model.bin"), "rb").read() == b"weights" * 1000
assert open(hub.hf_hub_download("team/cached", "a.txt", local_files_only=True)).read() == "mine"
hub.create_repo("team/tuned", exist_ok=True)
"""
PUSH = (
    "if step % 5000 == 4999: hub.upload_file(path_or_fileobj=b'x', path_in_repo='a', repo_id='a/b')"
)


@pytest.mark.parametrize("machine", BOTH)
def test_the_hub_is_read_with_the_token_once_and_never_written(
    project, tmp_path, mock, files, machine
):
    mock.files, home = files, Project(tmp_path / "home")
    home.write("hf/hub/models--team--cached/refs/main", COMMIT)
    home.write(f"hf/hub/models--team--cached/snapshots/{COMMIT}/a.txt", "mine")
    before = home.files("hf")
    script(project, HUB, PUSH)
    env = {
        "HF_ENDPOINT": f"http://{mock.peer}",
        "HF_TOKEN": "hf_mine",
        "HF_HOME": str(home.root / "hf"),
        "XDG_CACHE_HOME": str(home.root / "cache"),
    }
    done = profile(project, machine, env=env, expect=0)
    assert {(method, token) for method, _, token in mock.requests} == {
        (method, "Bearer hf_mine") for method in ("HEAD", "GET")
    }
    assert [token for method, _, token in files.requests if method == "GET"] == [None]
    assert home.files("hf") == before
    assert f"{line_of(project, 'upload_file')} was not allowed to send to {mock.peer}" in done.err


def test_loggers_are_offline_unless_the_workload_says_otherwise(project):
    script(project, "import json\njson.dump(dict(os.environ), open('seen.json', 'w'))")
    declared = "torchgate.script('train.py', writes='seen.json', env={'NEPTUNE_MODE': 'debug'})"
    project.write("workloads/w.py", f"import torchgate\n{declared}")
    env = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": "http://127.0.0.1:9"}
    project.torchgate("run", "--no-trace", "--no-timing", env=env, expect=0)
    seen = json.loads((project.root / "seen.json").read_text())
    modes = [seen.get(name) for name in ("WANDB_MODE", "MLFLOW_TRACKING_URI", "NEPTUNE_MODE")]
    assert modes == ["offline", "./mlruns", "debug"]


@pytest.mark.parametrize(
    ("text", "peer"),
    [
        ("Data.Example.com", Peer("data.example.com")),
        (" example.com.:443 ", Peer("example.com", 443)),
        ("https://example.com:8443/api", Peer("example.com", 8443)),
        ("[::1]:80", Peer("::1", 80)),
        ("::1", Peer("::1")),
        ("/run/a.sock", Peer("/run/a.sock")),
        *((each, None) for each in ("", "a b", "a,b", "host:port", "host:99999", "10.0.0.0/8", 80)),
    ],
)
def test_peers_as_they_are_typed(text, peer):
    if peer:
        assert Peer.parse(text) == peer
    else:
        with pytest.raises(ValueError, match="network must list"):
            Peer.parse(text)


def test_a_real_runtime_keeps_its_peers_and_no_others():
    def reaches(is_tpu, host, port):
        environ = {"TPU_WORKER_HOSTNAMES": "localhost,w1", "MASTER_ADDR": "w0"}
        return any(each.covers(host, port) for each in peers_of_runtime(is_tpu, environ))

    assert reaches(True, "metadata.google.internal", 80) and reaches(True, "w1", 8471)
    assert reaches(False, "w0", 29500) and reaches(False, "/run/nvidia-persistenced/socket", None)
    assert not (reaches(True, "localhost", 5000) or reaches(False, "metadata.google.internal", 80))
