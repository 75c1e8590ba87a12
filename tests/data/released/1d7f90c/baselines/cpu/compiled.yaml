version: 1
workload: compiled
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, filelock: 4.7.0, networkx: 3.6.1, torch: 2.9.0}
steps: 8
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  compiled_ops: 2
  dispatched_ops: 0
  flops: 1024
  flops.f32: 1024
  peak_memory: 768
sites:
- workloads/suite.py:<lambda> aten::mm compiled_ops=2 flops.f32=1024 peak_memory=512 result_bytes=512 code=7439e0 shape=7ba2ad
- workloads/suite.py:<lambda> aten::mm compiled_ops=2 flops.f32=1024 peak_memory=512 result_bytes=512 code=a0f418 shape=7ba2ad
- workloads/suite.py:compiled set-up peak_memory=256 code=3ee7ed
timing: []
