"""Written by benchmarks/fit_kernels.py, which says what they were fitted to."""

TABLES: dict[str, dict[str, float]] = {
    "all": {
        "half.rate": 1,
        "float8.rate": 1,
        "float4.rate": 1,
        "float32.rate": 1,
        "power": 0.7,
        "attention.ramp": 0,
        "attention.other_types": 0.78,
        "attention.backward.memory": 1.5,
        "flash.backward": 0.8,
        "efficient.backward": 0.8,
        "recent.rate": 0.7,
        "recent.backward": 0.8,
        "recent.score": 10,
        "scan.memory": 1,
        "scan.element": 50,
        "triton.instruction": 1,
        "triton.dot": 0.8,
        "triton.memory": 1,
        "link.rate": 0.8,
        "link.knee": 1e-5,
        "link.start": 8e-6,
        "nvls.rate": 0,
        "network.rate": 0.8,
        "network.knee": 1e-5,
    },
    "servers": {"half.rate": 0.75, "memory.rate": 0.88},
}
MEASURED: dict[str, tuple[str, ...]] = {}
