version: 1
workload: dispatch[op=empty]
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
  peak_memory: 4
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
sites:
- workloads/dispatch.py:<lambda> aten::empty ops=1 peak_memory=4 result_bytes=4 code=3a13d2 shape=7dbc27
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 1.22 us, iqr: 29 ns, low: 97%, reference: 193 us}
