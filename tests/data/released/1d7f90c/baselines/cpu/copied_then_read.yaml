version: 1
workload: copied_then_read
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0}
steps: 8
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 8
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  compiled_ops: 0
  dispatched_ops: 3
  flops: 0
  peak_memory: 20
sites:
- workloads/suite.py:copied_then_read set-up peak_memory=16 code=1de61a
- workloads/suite.py:step Tensor.cpu host_syncs=8 ops=1 peak_memory=4 result_bytes=4 code=7167ad shape=9f0406
- workloads/suite.py:step aten::max ops=2 result_bytes=4 code=b30f18 shape=a845fb
timing: []
