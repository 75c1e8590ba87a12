version: 1
workload: periodic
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
  byte_growth: 0
  bytes_moved: 345356
  call_growth: 0
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  dispatched_ops: 18
  external_calls: 0
  fallback_calls: 0
  flops: 1048576
  flops.f32: 1048576
  fused_attention: 0
  memory_growth: 0
  op_growth: 0
  optimizer_ops: 2
  optimizer_tensors: 2
  peak_memory: 114952
  python_calls: 250
  saved_bytes: 16384
  slow_warnings: 0
  unfused_attention: 0
  unfused_ops: 0
phases:
  found:
  - {at: 'train.py:<module>', period: 50, cost: {bytes_moved: 263232, flops: 2097152, host_syncs: 1, ops: 17}, code: f0cf16}
  steps: 256
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 3, host_syncs: 3, peak_memory: 2}
ops: {add_: 2, addmm: 1, div: 1, mean: 1, mm: 1, mul: 2, ones_like: 1, pow: 2, sum: 1}
code:
- train.py 2394478b200ddcb76333660d67e8166f109c5c50febd9549387a47c0f110
- workloads/suite.py 478b200dca283953881a
sites:
- train.py:<module> aten::add_ bytes_moved=49920 ops=2 optimizer_ops=2 python_calls=131 code=fae737 shape=0f4adc
- train.py:<module> aten::mm bytes_moved=295432 flops.f32=1048576 ops=15 peak_memory=81924 python_calls=9 result_bytes=114948 saved_bytes=16384 code=a70df8 shape=21f09a
- train.py:<module> aten::ones_like bytes_moved=4 constant_ops=1 ops=1 peak_memory=4 python_calls=26 result_bytes=4 code=e0fc93 shape=ed2dd9
- train.py:<module> set-up peak_memory=16384 code=0f9a94
- train.py:<module> set-up peak_memory=16640 code=b19f71
- train.py:<module> sync python_calls=84 code=8478b9
timing: []
