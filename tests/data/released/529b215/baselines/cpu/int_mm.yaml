version: 1
workload: int_mm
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
  bytes_moved: 42256
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 4
  external_calls: 0
  fallback_calls: 0
  flops: 1024
  flops.f32: 1024
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 20744
  python_calls: 17
  saved_bytes: 0
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {_int_mm: 1, add: 1, mm: 1, sum: 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b8605295531212875c522eda
sites:
- workloads/suite.py:<lambda> aten::mm bytes_moved=42256 flops.f32=1024 ops=4 peak_memory=16392 python_calls=2 result_bytes=16904 code=80ed31 shape=d5347e
- workloads/suite.py:int_mm set-up peak_memory=4352 code=ee9583
timing: []
