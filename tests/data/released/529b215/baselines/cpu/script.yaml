version: 1
workload: script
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
  bytes_moved: 16556
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 18
  external_calls: 0
  fallback_calls: 0
  flops: 16384
  flops.f32: 16384
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 2
  optimizer_tensors: 2
  peak_memory: 5672
  python_calls: 250
  saved_bytes: 512
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {add_: 2, addmm: 1, div: 1, mean: 1, mm: 1, mul: 2, ones_like: 1, pow: 2, sum: 1}
code:
- train.py 2394478b200da0f6697c660dcc7c1504109c999efebd9549ea953e37406d1a255d35
- workloads/suite.py 478b200dca286a83a9184d48ba508022
sites:
- train.py:<module> aten::add_ bytes_moved=3168 ops=2 optimizer_ops=2 python_calls=131 code=fae737 shape=914732
- train.py:<module> aten::mm bytes_moved=13384 flops.f32=16384 ops=15 peak_memory=2564 python_calls=9 result_bytes=4132 saved_bytes=512 code=f27974 shape=dfc3ec
- train.py:<module> aten::ones_like bytes_moved=4 ops=1 peak_memory=4 python_calls=26 result_bytes=4 code=e0fc93 shape=ed2dd9
- train.py:<module> set-up peak_memory=1056 code=25ac42
- train.py:<module> set-up peak_memory=2048 code=9b9424
- train.py:<module> sync python_calls=84 code=8478b9
timing: []
