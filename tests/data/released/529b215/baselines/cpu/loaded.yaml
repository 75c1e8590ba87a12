version: 1
workload: loaded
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
  bytes_moved: 840
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 8
  external_calls: 0
  fallback_calls: 0
  flops: 256
  flops.f32: 256
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 131520
  python_calls: 135
  saved_bytes: 0
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {_local_scalar_dense: 1, abs: 1, div: 1, max: 1, mm: 1, stack: 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b86052955312829908e2292fe88217ca305e8cb125a8
sites:
- workloads/suite.py:loaded set-up peak_memory=131072 code=9634b2
- workloads/suite.py:loaded set-up peak_memory=256 code=ea9642
- workloads/suite.py:step aten::abs bytes_moved=200 ops=3 python_calls=3 result_bytes=68 code=c79e8a shape=71b9ad
- workloads/suite.py:step aten::mm bytes_moved=512 flops.f32=256 ops=2 peak_memory=128 python_calls=1 result_bytes=128 code=de738b shape=61d74a
- workloads/suite.py:step aten::stack bytes_moved=128 ops=3 peak_memory=64 python_calls=116 result_bytes=64 code=ce6d0e shape=147f60
timing: []
