version: 1
workload: matmul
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
  compiled_ops: 0
  dispatched_ops: 1
  flops: 524288
  flops.f32: 524288
  peak_memory: 32768
sites:
- workloads/suite.py:<lambda> aten::mm flops.f32=524288 ops=1 peak_memory=16384 result_bytes=16384 code=77e628 shape=f2ab34
- workloads/suite.py:matmul set-up peak_memory=16384 code=18e0cc
timing: []
