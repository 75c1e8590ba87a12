version: 1
workload: hooked
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0}
steps: 8
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 32
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  bytes_moved: 928
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 4
  external_calls: 0
  fallback_calls: 0
  flops: 512
  flops.f32: 512
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 800
  python_calls: 49
  saved_bytes: 0
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {add: 1, addmm: 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b860529553127e1caffce88210c4910b25a8
sites:
- workloads/suite.py:hooked set-up peak_memory=416 code=26c3a5
- workloads/suite.py:step Tensor.numpy bytes_moved=928 flops.f32=512 host_syncs=32 ops=4 peak_memory=384 python_calls=27 result_bytes=256 code=f338ee shape=b5739c
- workloads/suite.py:step sync python_calls=7 code=7c74e0
timing: []
