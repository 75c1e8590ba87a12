version: 1
workload: dispatch[op=transpose]
source: workloads/dispatch.py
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
  peak_memory: 16
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
sites:
- workloads/dispatch.py:<lambda> aten::transpose ops=1 code=f76048 shape=7f8f58
- workloads/dispatch.py:dispatch set-up peak_memory=16 code=f2c6b3
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 1.31 us, iqr: 36 ns, low: 98%, reference: 197 us}
