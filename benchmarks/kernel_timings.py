"""Reads the published timings of single kernels and collectives that constants are fitted to.

Each function gets a folder with checkouts under OWNER/NAME, and yields points.
"""

import csv
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import liger_blocks
import recorded
from fitting import Point, Work
from pyarrow import parquet

from torchgate.analysis.profiled_ops import kernels_of
from torchgate.estimate.gpu import transfers
from torchgate.estimate.gpu.hardware import is_for_servers, link_table
from torchgate.estimate.gpu.kernels import Attention, Matmul, Sweep, Traffic
from torchgate.estimate.gpu.kinds import kind_of
from torchgate.formats import chips, profiler_trace
from torchgate.model.chips import Chip

CHIPS = chips.listed()
BY_LABEL = {each.label: each for each in CHIPS.values()}
# By its data sheet.
H100_NVL = replace(
    CHIPS["h100"],
    name="h100-nvl",
    bandwidth=3900 * 10**9,
    power=400,
    rates=replace(CHIPS["h100"].rates, half=835e12, float32=60e12),
)
SYSTEMS = {f"{name}_sxm": name for name in ("a100", "h100", "h200", "b200", "b300")} | {
    "gb200": "gb200",
    "l40s": "l40s",
    "rtx_pro_6000_server": "rtx-pro-6000",
}
# A shorter matmul ends before the chip lowers its clock, and a longer one runs as in a step.
BURST, SUSTAINED = 2e-3, 8e-3
ROWS = 100


def point(chip: Chip, work: list[Work], seconds: float, source: str, *first: str) -> Point:
    servers = ("servers",) * is_for_servers(chip)
    tables = (*first, link_table(chip), chip.timed_as, *servers, "all", "timm")
    return Point(chip, tables, Counter(work), seconds, source)


def some(rows: list, count: int = ROWS) -> list:
    return random.Random(0).sample(rows, min(count, len(rows)))


def _tables(root: Path, system: str, pattern: str) -> list[dict]:
    data = root / "ai-dynamo/aiconfigurator/aic-core/src/aiconfigurator_core/systems/data" / system
    return [r for each in sorted(data.glob(pattern)) for r in parquet.read_table(each).to_pylist()]


def matmuls(root: Path) -> Iterator[Point]:
    """TensorRT-LLM's and SGLang's collections. Only the first calls cuBLAS for narrower types."""
    types = {"bfloat16": ("bfloat16", 2), "fp8": ("float8", 1), "nvfp4": ("float4", 0.5)}
    for system, name in SYSTEMS.items():
        groups = defaultdict(list)
        for r in _tables(root, system, "gemm/[ts][rg]*/*/gemm_perf.parquet"):
            seconds, is_half = r["latency"] / 1e3, r["gemm_dtype"] == "bfloat16"
            # The time of a narrower type includes quantizing its input.
            is_plain = is_half or (r["framework"] == "TRTLLM" and r["n"] >= 8192)
            if r["gemm_dtype"] in types and is_plain and seconds > 10e-6:
                is_long = seconds > SUSTAINED * types[r["gemm_dtype"]][1] / 2
                if is_long or (is_half and seconds < BURST):
                    groups[r["gemm_dtype"], is_long, r["m"] <= 64].append(r)
        for (dtype, is_long, _), rows in groups.items():
            for r in some(rows):
                (m, n, k), (precision, size) = (r[each] for each in "mnk"), types[dtype]
                traffic = Traffic(round(size * k * (m + n) + 2 * m * n), round(size * n * k))
                kernel, burst = Matmul(1, m, k, n, precision, traffic), f"{name} in bursts"
                source = f"matmuls in {precision}"
                yield point(CHIPS[name], [kernel], r["latency"] / 1e3, source, *[burst][is_long:])


def _collective(chip: Chip, call: str, size: int, ranks: int, local: int, seconds: float) -> Point:
    def priced(gpu: object) -> float:
        return transfers.collective(gpu, call, size, ranks, local).seconds

    return point(chip, [priced], seconds, "collectives")


def collectives(root: Path) -> Iterator[Point]:
    calls = {"all_reduce": "AllReduce", "all_gather": "AllGather", "alltoall": "AlltoAll"}
    for system, name in SYSTEMS.items():
        rows = _tables(root, system, "comm/nccl/*/nccl_perf.parquet") if name != "l40s" else []
        for r in some([r for r in rows if r["nccl_dtype"] == "half"], 3 * ROWS):
            call, ranks = f"nccl{calls.get(r['op_name'], 'ReduceScatter')}", r["num_gpus"]
            sizes = 2 * r["message_size"], ranks, ranks
            yield _collective(CHIPS[name], call, *sizes, r["latency"] / 1e3)
    text = (root / "stas00/ml-engineering/network/README.md").read_text()
    table = text[text.index("| payload | 1 node ") :].partition("\n\n")[0]
    for size, unit, rate in re.findall(r"(\d+)([MG])iB \|.*?GBps \| *([\d.]+)GBps", table):
        own = int(size) << {"M": 20, "G": 30}[unit]
        seconds = 2 * 31 / 32 * own / (float(rate) * 1e9)
        yield _collective(CHIPS["b200"], "ncclAllReduce", own, 32, 8, seconds)._replace(weight=5)


def _attention(
    chip: Chip, backend: str, sizes: tuple[int, ...], is_causal: bool, *milliseconds: float
) -> Iterator[Point]:
    """The sizes are all heads, the sequence and a head's width. The backward pass comes second."""
    heads, length, width = sizes
    for is_backward, time in enumerate(milliseconds):
        traffic = Traffic(heads * length * width * 2 * (8 if is_backward else 4))
        shape = heads, length, length, width, is_causal, bool(is_backward)
        if 0.5 < time < 1e4:  # A shorter time is partly the host's.
            kernel = Attention(backend, *shape, "bfloat16", traffic)
            yield point(chip, [kernel], time / 1e3, f"{backend} attention")


def _rows(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def attention(root: Path) -> Iterator[Point]:
    earlier, later = (root / f"NVIDIA/cudnn-frontend{end}/benchmark" for end in ("-2025", ""))
    for r in _rows(earlier / "sdpa_benchmark/benchmark_results.csv"):
        sizes = int(r["Batch"]) * int(r["Heads"]), int(r["Sequence length"]), int(r["Head dim"])
        flops = 4 * sizes[0] * sizes[1] ** 2 * sizes[2] / (1 + (is_causal := r["Causal"] == "True"))
        for backend, column in (("flash", "Pytorch"), ("cudnn", "cuDNN BF16")):
            rates = (float(r[f"{column} {way} (TFLOPs/s)"]) * 1e9 for way in ("FWD", "BWD"))
            times = (flops * n / rate for n, rate in zip((1, 2.5), rates, strict=True))
            yield from _attention(CHIPS["h200"], backend, sizes, is_causal, *times)
    file = earlier / "sdpa_benchmark_training/artifacts/sdpa_bf16_benchmark_results_NVIDIA_B200.csv"
    for r in _rows(file):
        if backend := {"pyt_cudnn": "cudnn", "pyt_flash_attention": "flash"}.get(r["backend"]):
            sizes = int(r["num_q_heads"]), int(r["q_seqlen"]), int(r["head_dim"])
            times = float(r["forward_time"]), float(r["backward_time"])
            yield from _attention(CHIPS["b200"], backend, sizes, True, *times)
    for r in _rows(next(later.glob("sdpa_benchmark_training/results/h200*/llama*.csv"))):
        if r["data_type"] == "bfloat16":
            sizes = int(r["num_q_heads"]), int(r["q_seqlen"]), int(r["head_dim_qk"])
            times = float(r["fwd_time_ms"]), float(r["bwd_time_ms"])
            yield from _attention(
                CHIPS["h200"], "cudnn", sizes, r["attn_mask"] != "no_mask", *times
            )
    results = root / "SAP-samples/tabular-attention-benchmark/results/NVIDIA_H100_NVL/bfloat16"
    for backend, folder in (
        ("flash", "fa2"),
        ("cudnn", "sdpa_cudnn"),
        ("efficient", "sdpa_efficient"),
    ):
        files = sorted(results.glob(f"{folder}/*.json"))
        every = (r for each in files for r in json.loads(each.read_text())["results"])
        # Attention over rows also times a transpose, which only a long sequence hides.
        least = {"col": 128, "row": 8192}
        rows = [r for r in every if r.get("bwd_time_ms") and r["seq_len"] >= least[r["attn_type"]]]
        for r in (r for r in rows if r["headdim"] in (32, 64, 128)):
            sizes = r["batch_eff"] * r["nheads"], r["seq_len"], r["headdim"]
            times = r["fwd_time_ms"], r["bwd_time_ms"]
            own = _attention(H100_NVL, backend, sizes, False, *times)
            yield from (each._replace(weight=0.3) for each in own)


def float32(root: Path) -> Iterator[Point]:
    """NeuSight's linear layers and sums, in float32 without tensor cores."""
    labels = BY_LABEL | {
        "Tesla V100-PCIE-32GB": replace(
            CHIPS["v100"], rates=replace(CHIPS["v100"].rates, float32=14e12)
        )
    }
    folder, groups = root / "sitar-lab/NeuSight/scripts/asplos/data/dataset/test", defaultdict(list)
    for r in (r for name in ("linear", "elem") for r in _rows(folder / f"{name}.csv")):
        if r["Device"] in labels and r["OPName"] in ("linear", "add") and float(r["Latency"]) > 0.2:
            groups[r["Device"], r["OPName"]].append(r)
    for (label, op), rows in groups.items():
        for r in some(rows, ROWS // 2):
            if op == "add":
                count = int(r["B"]) * int(r["H"])
                kernel = Sweep(op, "elementwise", count, Traffic(12 * count, 8 * count))
            else:
                m, n, k = int(r["B"]) * int(r["M"]), int(r["N"]), int(r["K"])
                kernel = Matmul(1, m, k, n, "float32", Traffic(4 * (m * k + k * n + m * n)))
            yield point(labels[label], [kernel], float(r["Latency"]) / 1e3, f"float32 {op}")


def trace_files(root: Path) -> list[Path]:
    own = "AMD-AGI/TraceLens/tests/traces/h100", "KellerJordan/modded-nanogpt/records/track_1_short"
    return [file for each in own for file in sorted((root / each).rglob("*.json.gz"))]


def traces(root: Path) -> Iterator[Point]:
    """Ops that are alike make one point, at their mean time."""
    alike = defaultdict(list)
    for op in (op for file in trace_files(root) for op in profiler_trace.read(file).ops):
        if (own := tuple(kernels_of(op, CHIPS["h100"].bandwidth))) and not op.name.startswith(
            "flash_attn_3"
        ):
            alike[own].append(op.seconds)
    for own, times in alike.items():
        found = point(CHIPS["h100"], own, sum(times) / len(times), f"traced {kind_of(own[0])}")
        yield found._replace(weight=min(max(sum(times) / 2e-3, 0.1), 5))


def blocks(liger: Path, folder: Path) -> Iterator[Point]:
    for each in (each for pair in liger_blocks.pairs(liger) for each in pair if each.is_fitted):
        if not (own := recorded.load(folder, each.label)) or (cost := own.cost())["unpriced"]:
            continue
        is_busy = cost["device_time"] > 0.9 * cost["step_time"]
        # At its commit, one script no longer runs the work that was timed.
        is_alike = cost["device_time"] < 10 * each.seconds
        if is_busy and is_alike and each.seconds > 2 * liger_blocks.LEAST_SECONDS:
            found = point(CHIPS[each.chip], own.kernels().elements(), each.seconds, "Liger")
            yield found._replace(weight=3)
