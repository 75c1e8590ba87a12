"""What a virtual GPU observes and computes, under the oldest and the newest CUDA build of torch."""

import pytest
from harness import CUDA_TORCH, XLA_PYTHON, Project, sources
from small_workloads import workloads

MIB = 1 << 20
STEPS = 2
COMMON = """
torch.set_default_device(device)
x = torch.randn(2048, 2048)
def same(found, expected):
    torch.testing.assert_close(found.cpu(), expected, atol=1e-2, rtol=1e-2, check_dtype=False)
def on_both(module, *inputs):
    inputs = [torch.randn(each, device="cpu") for each in inputs]
    expected = module.cpu()(*inputs) if hasattr(module, "cpu") else module(*inputs)
    module = module.cuda() if hasattr(module, "cpu") else module
    return module(*(each.cuda() for each in inputs)), expected
"""
# Each has a step, and what one step must count.
COUNTS = {
    "matmul": ("=> x @ x", {"kernels": 1, "flops": 2 * 2048**3, "host_syncs": 0}),
    "linear": (
        "m = torch.nn.Linear(2048, 2048).half(); h = x.half() => m(h).relu()",
        {"kernels": 2},
    ),
    "item": ("=> x.sum().item()", {"host_syncs": 1, "bytes_from_device": 4}),
    "synchronize": ("=> torch.cuda.synchronize()", {"host_syncs": 1}),
    "event": (
        "e = torch.cuda.Event() => e.record(); e.query(); e.synchronize()",
        {"host_syncs": 1},
    ),
    "mask": ("=> x[x > 0.5]", {"host_syncs": 1}),
    "fill by mask": ("=> x[x > 0.5] = 0", {"host_syncs": 0}),
    "download": ("=> x.cpu()", {"host_syncs": 1, "bytes_from_device": 16 * MIB}),
    "pinned download": ("=> x.to('cpu', non_blocking=True)", {"host_syncs": 0}),
    "pageable download": ("h = x.cpu() => h.copy_(x, non_blocking=True)", {"host_syncs": 1}),
    "blocking upload": (
        "h = x.cpu() => h.cuda()",
        {"blocking_copies": 1, "pageable_copies": 1, "bytes_to_device": 16 * MIB, "host_syncs": 0},
    ),
    "pinned upload": (
        "h = x.cpu().pin_memory() => h.cuda(non_blocking=True); torch.cuda.synchronize()",
        {"transfers_to_device": 1, "blocking_copies": 0, "pageable_copies": 0, "host_syncs": 1},
    ),
    "loader": (
        """
        torch.set_default_device("cpu")
        data = TensorDataset(torch.ones(4096, 8))
        batches = iter(DataLoader(data, 4, num_workers=2, pin_memory=True))
        => assert next(batches)[0].cuda(non_blocking=True).sum() == 32
        """,
        {"transfers_to_device": 1, "pageable_copies": 0, "host_syncs": 1},
    ),
    "memory": ("=> (x + 1) * 2", {"device_memory": 48 * MIB, "peak_memory": 48 * MIB}),
    "empty_cache": ("=> x + 1; torch.cuda.empty_cache()", {"cache_flushes": 1}),
    "new stream": ("=> with torch.cuda.stream(torch.cuda.Stream()): x + 1", {"new_streams": 1}),
    "new generic stream": ("=> with torch.Stream('cuda'): x + 1", {"new_streams": 1}),
    "kept stream": (
        "s = torch.cuda.Stream() =>\nwith torch.cuda.stream(s): x + 1\ntorch.cuda.current_stream().wait_stream(s)",
        {"new_streams": 0, "host_syncs": 0},
    ),
    "graph": (
        "g = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(g): y = (x @ x).relu()\n=> g.replay()",
        {"kernels": 2, "replayed_kernels": 2, "flops": 2 * 2048**3, "graph_captures": 0},
    ),
    "capture": (
        "=> with torch.cuda.graph(torch.cuda.CUDAGraph()): x + 1",
        {"graph_captures": 1},
    ),
    "channels first": (
        "m, i = torch.nn.Conv2d(64, 64, 1, bias=False).requires_grad_(False), x.view(16, 64, 64, 64) => m(i)",
        {"kernels": 1, "peak_memory": 64 * MIB + 64 * 64 * 4, "cudnn_searches": 0},
    ),
    "search": (
        "torch.backends.cudnn.benchmark = True\nm, n = torch.nn.Conv1d(8, 8, 3), itertools.count(9)\n"
        "=> m(torch.ones(2, 8, next(n)))",
        {"cudnn_searches": 1},
    ),
    "flash": (
        "q = x.view(4, 8, -1, 64).half() => F.scaled_dot_product_attention(q, q, q, is_causal=True)",
        {"fused_attention": 1, "non_flash_attention": 0},
    ),
    "float32 attention": (
        "q = x.view(4, 8, -1, 64) => F.scaled_dot_product_attention(q, q, q)",
        {"fused_attention": 1, "non_flash_attention": 1},
    ),
    "cudnn attention": (
        "from torch.nn.attention import SDPBackend, sdpa_kernel\nq = x.view(4, 8, -1, 64).half().requires_grad_()\n"
        "=> with sdpa_kernel(SDPBackend.CUDNN_ATTENTION): F.scaled_dot_product_attention(q, q, q).sum().backward()",
        {"fused_attention": 1, "non_flash_attention": 0},
    ),
    "rms_norm": ("=> F.rms_norm(x, [2048])", {"kernels": 1, "dispatched_ops": 1}),
    "fft": ("=> torch.fft.rfft(x)", {"kernels": 1, "host_syncs": 0}),
    "lstm": (
        "m = torch.nn.LSTM(2048, 64, 2, bidirectional=True, proj_size=32, dropout=0.1)\n"
        "warnings.simplefilter('error') => m(x.view(64, 32, -1))[0].sum().backward()",
        {"host_syncs": 0},
    ),
    "fused optimizer": (
        "m = torch.nn.Linear(2048, 2048); m(x).sum().backward(); o = torch.optim.AdamW(m.parameters(), fused=True) => o.step()",
        {"kernels": 2, "host_syncs": 0},
    ),
    "scaler": (
        """
        m, s = torch.nn.Linear(2048, 2048), torch.amp.GradScaler()
        o = torch.optim.SGD(m.parameters())
        =>
        with torch.autocast("cuda"): loss = m(x).float().mean()
        s.scale(loss).backward(); s.step(o); s.update(); o.zero_grad()
        assert s._scale.cpu() == 65536
        """,
        {"host_syncs": 2},
    ),
    "compiled": (
        "f = torch.compile(lambda a: (a.sin() * 2 + 1).relu()) => f(x)",
        {"kernels": 1, "compiled_kernels": 1, "compiled_bytes": 32 * MIB},
    ),
    "reduce-overhead": (
        "m = torch.nn.Linear(2048, 2048, bias=False).requires_grad_(False)\n"
        "f = torch.compile(lambda a: m(a.sin()).cos(), mode='reduce-overhead') => f(x)",
        {"replayed_kernels": 3, "graph_captures": 0, "external_calls": 1},
    ),
    "triton": ("y = torch.empty_like(x) => double[(4096,)](x, y, 1024)", {"kernels": 1}),
    "profiler": (
        "with torch.profiler.profile(): x + 1\n=> with torch.cuda.nvtx.range('a'): x + 1",
        {"kernels": 1},
    ),
}
TRITON = """
import triton
import triton.language as tl

@triton.autotune([triton.Config({}, num_warps=n) for n in (4, 8)], key=[])
@triton.jit
def double(source, target, SIZE: tl.constexpr):
    at = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(target + at, tl.load(source + at) * 2)
"""
# Each step asserts its own values. Those of the first kind are all real.
REAL = {
    "arithmetic": "=> same(*on_both(lambda a, b: (a @ b).softmax(-1).cumsum(0) + 2 ** a.max(), (4, 8), (8, 3)))",
    "in place": "=> a = torch.zeros(4); a[1:3] += 2; a.mul_(3); assert a.tolist() == [0, 6, 6, 0]",
    "filled in place": "=> a = torch.ones(2, 2); assert (a @ a[0]).tolist() == [2, 2] and F.mse_loss(a, 3 * a) == 4",
    "strided": "=> a = torch.empty(2, 3); a.T.copy_(torch.arange(6).view(3, 2)); assert a[1].tolist() == [1, 3, 5]",
    "shapes": """
        =>
        a = torch.tensor([3, 0, 3, 5])
        assert a.nonzero().tolist() == [[0], [2], [3]] and a[a > 0].tolist() == [3, 3, 5]
        assert [each.tolist() for each in a.unique(return_counts=True)] == [[0, 3, 5], [1, 2, 1]]
        assert a.bincount().tolist() == [1, 0, 0, 2, 0, 1] and len(a.repeat_interleave(a)) == 11
        assert torch.histc(a, 2, 0, 6).tolist() == [1, 3] and F.one_hot(a).shape == (4, 6)
        assert torch.tril_indices(2, 2).tolist() == [[0, 1, 1], [0, 0, 1]]
        """,
    "layers": """
        =>
        layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.MaxPool2d(2), torch.nn.LayerNorm(3)
        same(*on_both(torch.nn.Sequential(*layers), (2, 3, 8, 8)))
        same(*on_both(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=True), (1, 2, 8, 16)))
        same(*on_both(lambda q: F.scaled_dot_product_attention(*[q.half()] * 3), (1, 2, 8, 16)))
        same(*on_both(lambda a: torch.fft.rfft(a).abs(), (2, 16)))
        """,
    "training": """
        m = torch.nn.Linear(2, 1)
        o = torch.optim.Adam(m.parameters(), 0.1, fused=True)
        for _ in range(100):
            loss = (m(torch.eye(2)) - 3).square().mean()
            o.zero_grad(); loss.backward(); o.step()
        => assert loss < 0.01
        """,
    "random": """
        =>
        host, state = torch.get_rng_state(), torch.cuda.get_rng_state()
        first, second = torch.rand(4), torch.rand(4)
        torch.cuda.set_rng_state(state)
        assert torch.equal(first, torch.rand(4)) and not torch.equal(first, second)
        assert sorted(torch.randperm(5).tolist()) == [0, 1, 2, 3, 4] and torch.equal(host, torch.get_rng_state())
        """,
    "replayed values": """
        count, g, calls = torch.zeros((), dtype=torch.long), torch.cuda.CUDAGraph(), itertools.count(1)
        with torch.cuda.graph(g): twice = count.add_(1) * 2
        => g.replay(); assert twice.item() == 2 * next(calls)
        """,
    "compiled values": """
        @torch.compile
        def advance(position, large):
            position += 1
            return position * 2 + torch.ones(2).sum(), large.sin()
        position, calls = torch.zeros(2, dtype=torch.long), itertools.count(1)
        => n = next(calls); assert advance(position, x)[0].tolist() == [2 * n + 2] * 2 and position[0] == n
        """,
    "small solve": "a = torch.eye(4) * 2 => same(torch.linalg.solve(a, a[0]), torch.eye(4, device='cpu')[0])",
    "stream joins": """
        side = torch.cuda.Stream()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side): x.add_(1)
            torch.cuda.current_stream().wait_stream(side)
        => graph.replay()
        """,
    "nvml": """
        import ctypes
        nvml, handle, name = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.create_string_buffer(96)
        nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(handle))
        nvml.nvmlDeviceGetName(handle, name, 96), nvml.nvmlDeviceGetMemoryInfo(handle, memory := (ctypes.c_size_t * 3)())
        assert (name.value.decode(), memory[1], memory[0]) == (torch.cuda.get_device_name(), *torch.cuda.mem_get_info())
        => x + 1
        """,
    "managed": """
        import ctypes
        runtime, start = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert runtime.cudaMallocManaged(ctypes.byref(start), ctypes.c_size_t(200 << 30), 1) == 0
        => assert runtime.cudaMemPrefetchAsync(start, 8, 0, 0) == 0; x + 1
        """,
    "logged loss": "=> loss = x.mean(); print(loss, f'{loss:.2f}'); seen = loss.item(); return seen",
}
MADE_UP = {
    "finite": "=> assert x.isfinite().all() and not x.isnan().any() and 0 < (x @ x).mean().item() < 10",
    "branch later": "=>\nloss = x.mean().item()\nscaled = loss * 2\nif scaled > 100: raise ValueError",
    "experts": """
        =>
        chosen = (x @ x[:, :8]).softmax(-1).topk(2).indices
        assert chosen.flatten().bincount().tolist() == [512] * 8 and (chosen[:, 0] != chosen[:, 1]).all()
        """,
    "compiled experts": """
        route = torch.compile(lambda a: (a * 2)[:, :8].argmax(-1), options={"coordinate_descent_tuning": True})
        => assert route(x).bincount().tolist() == [256] * 8
        """,
    "next token": "=> assert 10 < torch.multinomial(x[:1].softmax(-1), 1).item() < 2000",
    "large mask": "=> assert 0.14 < (torch.rand(2048, 2048) < 0.15).nonzero().shape[0] / 2048**2 < 0.16",
    "after triton": "a, b = torch.ones(1024), torch.zeros(1024) => double[(1,)](a, b, 1024); assert b.sum() >= 0",
}
FAILING = {
    "sparse product": "a = torch.eye(64).to_sparse_csr() => a @ a",
    "swallowed": "import contextlib\nwith contextlib.suppress(Exception): (a := torch.eye(64).to_sparse_csr()) @ a\n=> x + 1",
    "library exits": "import ctypes => ctypes.CDLL('libcuda.so.1').cuMemAdvise(0, 0, 0, 0) and ctypes.CDLL(None).exit(1)",
    "query in a capture": "e = torch.cuda.Event()\nwith torch.cuda.graph(torch.cuda.CUDAGraph()): e.record(); e.synchronize()\n=> pass",
    "stream never joins": """
        side = torch.cuda.Stream()
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side): x.add_(1)
        => pass
        """,
    "driver": "import ctypes => ctypes.CDLL('libcuda.so.1').cuMemPrefetchAsync(0, 0, 0, 0)",
    "crash": "import ctypes => ctypes.CDLL('libcuda.so.1').cuDeviceGetCount(None)",
    "sync in a capture": "with torch.cuda.graph(torch.cuda.CUDAGraph()): x.sum().item()\n=> pass",
}
LIBRARIES = {
    **{op: f"=> torch.linalg.{op}(x)" for op in ("eigh", "cholesky", "svd", "qr", "inv")},
    "sparse": "a = torch.eye(64).to_sparse_csr() => a @ x[:64]",
}
FALLS_BACK = """
    try: import flash_attn_interface
    except ImportError: pass
    a, b = torch.ones(1024), torch.zeros(1024)
    => (x @ x).softmax(-1); double[(1,)](a, b, 1024)
"""
TOO_LARGE = {
    "activations": "w = torch.empty(50 << 30, dtype=torch.uint8)\n=>\na = torch.empty(20 << 30, dtype=torch.uint8)\nreturn a + 1, w",
    "skipped batch": "=>\ntry: torch.empty(100 << 30, dtype=torch.uint8)\nexcept torch.OutOfMemoryError: pass",
    "set-up": "w = torch.empty(15 << 30).half() => w.zero_()",
}
FITTING = {
    "batch finder": """
        size = 128 << 30
        while True:
            try: torch.empty(size, dtype=torch.uint8); break
            except torch.OutOfMemoryError: size //= 2
        => torch.ones(size, dtype=torch.uint8)
        """,
    "on the host": """
        import resource
        torch.set_default_device("cpu")
        m = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192) for _ in range(120))).bfloat16().cuda()
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 << 20
        => m(x.view(-1, 8192).bfloat16())
        """,
}


@pytest.fixture(scope="module", params=[XLA_PYTHON, CUDA_TORCH], ids=["oldest", "newest"])
def run(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("virtual") / "project")
    bodies = {name: body for name, (body, _) in COUNTS.items()}
    bodies |= (
        REAL | MADE_UP | FAILING | TOO_LARGE | FITTING | LIBRARIES | {"falls back": FALLS_BACK}
    )
    workloads(project, bodies, COMMON, f"virtual='h100', steps={STEPS}, timeout=120")
    project.edit("workloads/suite.py", "import collections,", f"{TRITON}\nimport collections,")
    project.torchgate("run", "-o", "snapshot.json", "--python", request.param, expect=3)
    return project.measured(), project.cli("check", "snapshot.json", "--format", "json"), project


def measured(run, name):
    result = run[0][name]
    assert not result.get("error"), result["error"]
    assert not result["unavailable"]
    return result


@pytest.mark.parametrize("name", COUNTS)
def test_a_step_counts_what_cuda_was_asked(run, name):
    result, expected = measured(run, name), COUNTS[name][1]
    counts = {figure: sum(each) / STEPS for figure, each in result["steady"]["counts"].items()}
    assert {figure: (counts | result["cost"])[figure] for figure in expected} == expected
    assert result["target"] == "cuda-virtual.h100" and not result.get("timing")


@pytest.mark.parametrize("name", REAL)
def test_small_tensors_have_real_values_and_need_no_note(run, name):
    assert {each["rule"] for each in measured(run, name)["notes"]} <= {"not-counted"}


@pytest.mark.parametrize("name", MADE_UP)
def test_a_made_up_value_is_plausible_and_noted_where_it_steers(run, name):
    measured(run, name)
    notes = [each for each in run[1].findings(name, "note") if each["rule"] == "value-read"]
    assert notes and all("assert" in sources(n)[0] or ".item()" in sources(n)[0] for n in notes)


@pytest.mark.parametrize(
    ("name", "says", "line"),
    [
        ("sparse product", "does not model cusparseSpGEMM", "a @ a"),
        ("swallowed", "does not model cusparseSpGEMM", "to_sparse_csr"),
        ("library exits", "does not model cuMemAdvise", ""),
        ("query in a capture", "while a CUDA graph is captured", "synchronize()"),
        ("stream never joins", "was never waited for", "CUDAGraph"),
        ("driver", "does not model cuMemPrefetchAsync", "cuMemPrefetchAsync"),
        ("crash", "crashed with SIGSEGV", ""),
        ("sync in a capture", "while a CUDA graph is captured", "item()"),
    ],
)
def test_what_was_not_modelled_is_that_workloads_error(run, name, says, line):
    [finding] = run[1].findings(name)
    assert finding["status"] == "error" and says in finding["message"]
    assert line in sources(finding)[0]


@pytest.mark.parametrize(
    ("name", "needs", "lines"),
    [
        ("activations", "90.0 GiB,", ["50 << 30", "20 << 30", "a + 1"]),
        ("skipped batch", "100 GiB,", ["100 << 30"]),
        ("set-up", "90.0 GiB before its steady steps", ["15 << 30"]),
    ],
)
def test_a_job_that_does_not_fit_is_measured_and_fails(run, name, needs, lines):
    measured(run, name)
    [finding] = run[1].findings(name, "regression")
    assert finding["rule"] == "does-not-fit" and not finding.get("accept")
    assert needs in finding["message"] and "78.6 GiB" in finding["message"]
    assert all(line in source for line, source in zip(lines, sources(finding), strict=False))


def test_a_job_may_find_its_batch_by_running_out_of_memory(run):
    assert measured(run, "batch finder")["cost"]["bytes_moved"] == 64 << 30
    assert not run[1].findings("batch finder", "regression")


def test_a_model_built_on_the_host_takes_no_memory_here_and_a_note_says_what_it_needs(run):
    [note] = measured(run, "on the host")["notes"]
    assert "needs 30.0 GiB" in note["message"] and "Linear" in sources(note)[0]


@pytest.mark.parametrize("name", LIBRARIES)
def test_solvers_and_sparse_products_run_and_have_a_price(run, name):
    assert measured(run, name)["cost"]["unpriced"] == 0


def test_a_missing_package_of_kernels_is_said_first_and_a_kernel_can_be_required(run):
    project, fallen_back = run[2], "falls back"
    (first, *_) = run[1].findings(fallen_back, "note")
    assert first["rule"] == "missing-kernel" and "FlashAttention 3" in first["message"]
    assert "import flash_attn_interface" in sources(first)[0]
    required = ["aten::_softmax", "mm", "double", "flash_attn_3::.*", "xla::_softmax"]
    project.write("expect.yml", f"expect: {[{'changed': each} for each in required]}")
    done = project.cli("check", "snapshot.json", "--format", "json", "--policy", "expect.yml")
    assert [e["metric"] for e in done.findings(fallen_back) if e["rule"] == "expectation"] == [
        required[3]
    ]


def test_the_asynchronous_allocator_gives_the_same_peak(project):
    body = "x = torch.empty(1 << 28, device=device) => return (x + 1).sum().item()"
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    workloads(project, {"pooled": body}, options=f"virtual='h100', steps=2, env={env}")
    project.torchgate("run", "-o", "snapshot.json", expect=0)
    result = project.measured()["pooled"]
    assert result["cost"]["device_memory"] == pytest.approx(2 << 30, rel=0.001)
    assert result["steady"]["counts"]["cache_flushes"] == [0, 0]
