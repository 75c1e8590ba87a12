version: 1
workload: plateau
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0}
steps: 8
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  bytes_moved: 9484
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 45
  external_calls: 0
  fallback_calls: 0
  flops: 1024
  flops.f32: 1024
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 16
  optimizer_tensors: 2
  peak_memory: 1968
  python_calls: 235
  saved_bytes: 128
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {_local_scalar_dense: 5, add: 1, add_: 6, addcdiv_: 2, addcmul_: 2, addmm: 1, div: 3, lerp_: 2, max: 1, mean: 1, min: 1, mm: 1, mul: 2, mul_: 2, ones_like: 1, pow: 2, scatter_: 1, sqrt: 2, sum: 1, zeros: 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b86052955312e051affc3189606094d9e882506b599f0051e957674c25a8
sites:
- workloads/suite.py:plateau set-up peak_memory=32 code=4d9ba1
- workloads/suite.py:plateau set-up peak_memory=416 code=26c3a5
- workloads/suite.py:step aten::_local_scalar_dense bytes_moved=4 ops=1 python_calls=5 code=4b45af shape=43a1fc
- workloads/suite.py:step aten::mm bytes_moved=2632 flops.f32=1024 ops=15 peak_memory=932 python_calls=9 result_bytes=1060 saved_bytes=128 code=f27974 shape=6d99aa
- workloads/suite.py:step aten::ones_like bytes_moved=868 ops=3 peak_memory=4 python_calls=26 result_bytes=4 code=e0fc93 shape=1d87e0
- workloads/suite.py:step aten::sqrt bytes_moved=5496 ops=18 optimizer_ops=16 peak_memory=584 python_calls=179 result_bytes=576 code=fae737 shape=f43c55
- workloads/suite.py:step aten::zeros bytes_moved=484 ops=8 python_calls=1 result_bytes=208 code=1fae1e shape=4d537e
timing: []
