version: 1
workload: ddp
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
  bytes_moved: 42128
  collective_bytes: 4224
  collective_bytes.all-reduce: 4224
  collectives: 1
  collectives.all-reduce: 1
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 20
  external_calls: 0
  fallback_calls: 0
  flops: 32768
  flops.f32: 32768
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 2
  optimizer_tensors: 2
  peak_memory: 13704
  python_calls: 396
  saved_bytes: 0
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {add_: 2, addmm: 1, copy_: 2, mm: 1, mul: 2, ones_like: 1, sum: 2, 'c10d::allreduce_': 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b86052959ca5da675a5a56c5e882f57e4c28599f005114a125a8
sites:
- workloads/suite.py:ddp set-up peak_memory=1024 code=957c85
- workloads/suite.py:ddp set-up peak_memory=4224 code=b652e5
- workloads/suite.py:step aten::add_ bytes_moved=12672 ops=2 optimizer_ops=2 python_calls=113 code=fae737 shape=1e7328
- workloads/suite.py:step aten::mm bytes_moved=12556 flops.f32=32768 ops=10 peak_memory=8452 python_calls=125 result_bytes=5252 code=fe1401 shape=b28cd9
- workloads/suite.py:step aten::ones_like bytes_moved=16900 collective_bytes=4224 collectives=1 ops=8 peak_memory=4 python_calls=59 result_bytes=4 code=e0fc93 shape=bb9098
- workloads/suite.py:step sync python_calls=84 code=8478b9
timing: []
