version: 1
workload: own_chip
source: workloads/suite.py
recorded_with: {device: NVIDIA H100 80GB HBM3, devices: 1, torch: 2.9.0}
steps: 8
counters:
  blocking_copies: 0
  bytes_from_device: 0
  bytes_to_device: 0
  cache_flushes: 0
  cudnn_searches: 0
  dynamo_recompiles: 0
  graph_breaks: 0
  graph_captures: 0
  host_syncs: 0
  new_streams: 0
  pageable_copies: 0
  recompile_limit_hits: 0
  transfers_to_device: 0
fallback_ops: {}
cost:
  byte_growth: 0
  bytes_moved: 570499080
  call_growth: 0
  collective_bytes: 33562624
  collective_bytes.all-reduce: 33562624
  collectives: 1
  collectives.all-reduce: 1
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  device_memory: 303064064
  device_time: 0.001239
  device_time.compute: 0.0007215
  device_time.memory: 0.0002753
  device_time.network: 0.0002418
  dispatched_ops: 20
  exposed_time.collectives: 0.0002418
  external_calls: 0
  fallback_calls: 0
  flops: 549755813888
  flops.bf16: 549755813888
  fused_attention: 0
  host_time: 0.0001817
  kernel_time.add_: 4.96e-05
  kernel_time.copy_: 8.789e-05
  kernel_time.matmul_half: 0.0007215
  kernel_time.memcpy: 3.274e-05
  kernel_time.mul: 3.276e-05
  kernel_time.sum: 6.629e-05
  kernels: 11
  memory_growth: 0
  non_flash_attention: 0
  op_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 303063044
  python_calls: 176
  replayed_kernels: 0
  reserved_memory: 373293056
  saved_bytes: 0
  slow_warnings: 0
  step_time: 0.001239
  step_time.compute: 0.0007215
  step_time.memory: 0.0002753
  step_time.network: 0.0002418
  unfused_attention: 0
  unfused_ops: 0
  kernel_time.ncclAllReduce: 0.0002418
phases: {}
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 3}
ops: {add_: 2, addmm: 1, copy_: 2, mm: 1, mul: 2, ones_like: 1, sum: 2, 'c10d::allreduce_': 1}
code:
- workloads/suite.py 478b200dca283953881a858b5177f035fb86326a3dc3
timeline:
- host 999999995000000000000000000000000000000000000000000000000000
- stream 0 059999999999999999999999999999999999999999999990000000000059
- stream 1 000000000000000000000000000000000000000000000009999999999940
- memory 777999999999997788888888888888888888888888887776666666666666
sites:
- workloads/suite.py:<lambda> aten::mm bytes_moved=570499080 collective_bytes=33562624 collectives=1 constant_ops=1 flops.bf16=549755813888 kernels=11 ops=20 peak_memory=202391556 python_calls=161 result_bytes=100671492 step_time=0.001239 code=bbb32c shape=8fc893
- workloads/suite.py:own_chip set-up peak_memory=33562624 code=55b15e
- workloads/suite.py:own_chip set-up peak_memory=33562624 code=59df65
- workloads/suite.py:own_chip set-up peak_memory=67108864 code=f1d352
timing: []
