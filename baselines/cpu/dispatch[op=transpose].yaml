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
  byte_growth: 0
  bytes_moved: 0
  call_growth: 0
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  dispatched_ops: 1
  external_calls: 0
  fallback_calls: 0
  flops: 0
  fused_attention: 0
  memory_growth: 0
  op_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 16
  python_calls: 3
  saved_bytes: 0
  slow_warnings: 0
  unfused_attention: 0
  unfused_ops: 0
phases: {}
methods: {compiled_ops: 3, debug_switches: 2, dispatched_ops: 2, flops: 4, host_syncs: 3, optimizer_ops: 2, peak_memory: 2, phases: 2, python_calls: 3, unfused_attention: 2}
code:
- workloads/dispatch.py 269d478b6a8367d3fa08de30834d4f5a59461194b02b1b8913fa43310aa4cdd310f8
sites:
- workloads/dispatch.py:<lambda> aten::transpose ops=1 python_calls=1 code=f76048 shape=7f8f58
- workloads/dispatch.py:dispatch set-up peak_memory=16 code=f2c6b3
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 1.31 us, iqr: 36 ns, low: 98%, reference: 197 us}
