"""On a virtual chip, a model loads without its weights, and gives the figures that it has with them."""

import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
import transformers

from torchgate.virtual.building import cache_folder

WORKLOADS = """
import transformers

def declare(name, source, **options):
    @workload(name=name, virtual="h100", steps=2)
    def own(device):
        model = transformers.AutoModelForCausalLM.from_pretrained(source, **options).to(device)
        tokens = torch.randint(1000, (2, 64), device=device)
        assert __import__("resource").getrusage(0).ru_maxrss < 1.5 * 2**20
        def step():
            model(tokens, labels=tokens).loss.backward()
            if model.model.norm.weight.sum() < -1:
                raise ValueError
        return step

declare("real", "real")
declare("hub", "team/safe")
declare("hub archive", "team/archive")
declare("folder", "bare")
declare("pointer", "pointer")
declare("large", "large", dtype="float32")
"""


class Hub(SimpleHTTPRequestHandler):
    sent = 0

    def do_GET(self):
        found = re.fullmatch(r"/team/(\w+)/resolve/\w+/(.+)", self.path)
        file = found and self.server.root / found[1] / found[2]
        exists = file and file.exists()
        data = file.read_bytes() if exists else b""
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        data = data[int(wanted[1]) : int(wanted[2]) + 1] if wanted else data
        self.send_response(404 if not exists else 206 if wanted else 200)
        self.send_header("X-Repo-Commit", "c" * 40)
        self.send_header(
            *("ETag", f'"{found[2]}"') if exists else ("X-Error-Code", "EntryNotFound")
        )
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET":
            Hub.sent += self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def run(shared_project):
    root, options = shared_project.root, {"architectures": ["LlamaForCausalLM"]}
    config = transformers.LlamaConfig(32000, 256, 512, 2, 4, tie_word_embeddings=True, **options)
    model = transformers.LlamaForCausalLM(config)
    for name in ("real", "safe", "archive"):
        model.save_pretrained(root / name, safe_serialization=name != "archive")
    for name in ("bare", "pointer"):
        config.save_pretrained(root / name)
    shared_project.write("pointer/model.safetensors", "version https://git-lfs.github.com/spec/v1")
    transformers.LlamaConfig(num_hidden_layers=8, dtype=torch.bfloat16, **options).save_pretrained(
        root / "large"
    )
    shared_project.workloads(WORKLOADS)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root = root
        threading.Thread(target=partial(server.serve_forever, 0.05)).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "USE_TORCH_XLA": "0"}
        shutil.rmtree(
            cache := cache_folder(os.environ) / "downloads/hub-virtual/models--team--safe",
            ignore_errors=True,
        )
        shutil.rmtree(cache.with_name("models--team--archive"), ignore_errors=True)
        try:
            shared_project.torchgate("run", "-o", "snapshot.json", env=env, expect=0)
        finally:
            server.shutdown()
    return shared_project.measured()


@pytest.mark.parametrize("name", ["hub", "hub archive", "folder", "pointer"])
def test_the_figures_are_those_of_the_real_weights_and_the_values_are_made_up(run, name):
    assert (run[name]["cost"], run[name]["steady"]) == (run["real"]["cost"], run["real"]["steady"])
    assert run["real"]["notes"] == []
    absent, read = run[name]["notes"]
    assert "weights were absent" in absent["message"] and read["rule"] == "value-read"


def test_no_weights_are_downloaded_and_none_are_left_in_a_folder(run, shared_project):
    assert 0 < Hub.sent < (shared_project.root / "safe/model.safetensors").stat().st_size / 10
    assert list(shared_project.files("bare")) == ["bare/config.json"]


def test_a_large_model_that_is_cast_on_the_host_takes_no_memory(run):
    assert run["large"]["cost"]["device_memory"] > 12 << 30
    assert not any("meta" in each["advice"] for each in run["large"]["notes"])


def test_on_a_virtual_tpu_too_a_large_model_takes_no_memory(project):
    transformers.LlamaConfig(num_hidden_layers=6, dtype=torch.bfloat16).save_pretrained(
        project.root / "large"
    )
    project.workloads("""
        import resource, transformers

        @workload(virtual="v6e-1", steps=2)
        def large(device):
            model = transformers.AutoModelForCausalLM.from_pretrained("large", dtype="float32")
            assert not model.lm_head.weight.any()
            assert torch.empty(1 << 20).copy_(torch.ones(1)).all() and torch.empty(1).copy_(2) == 2
            model.to(device)
            assert resource.getrusage(0).ru_maxrss < 2 * 2**20
            tokens = torch.randint(1000, (2, 64)).to(device)
            return lambda: model.lm_head(model.model.embed_tokens(tokens))
        """)
    project.torchgate("run", "-o", "snapshot.json", expect=0, offline=True)
    assert project.measured()["large"]["cost"]["flops.f32"] == 2 * 128 * 4096 * 32000
