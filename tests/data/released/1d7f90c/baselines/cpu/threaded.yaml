version: 1
workload: threaded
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
  flops: 0
  peak_memory: 16388
sites:
- workloads/suite.py:step aten::sum ops=1 peak_memory=4 result_bytes=4 code=be5bd7 shape=e81f47
- workloads/suite.py:threaded set-up peak_memory=16384 code=7b5046
timing: []
