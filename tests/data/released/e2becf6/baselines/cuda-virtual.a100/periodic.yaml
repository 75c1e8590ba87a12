version: 1
workload: periodic
source: workloads/suite.py
recorded_with: {device: NVIDIA A100-SXM4-80GB, devices: 1, torch: 2.9.0}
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
  bytes_moved: 1409368076
  call_growth: 0
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  device_memory: 479347712
  device_time: 0.01931
  device_time.compute: 0.01863
  device_time.memory: 0.0006813
  dispatched_ops: 17
  exposed_time.float32: 0.0163
  external_calls: 0
  fallback_calls: 0
  flops: 274877906944
  flops.f32: 274877906944
  fused_attention: 0
  host_time: 0.0001678
  kernel_time._foreach_add_: 0.0001123
  kernel_time.div: 0.0001199
  kernel_time.matmul_float32: 0.01863
  kernel_time.mul: 0.0001867
  kernels: 10
  memory_growth: 0
  non_flash_attention: 0
  op_growth: 0
  optimizer_ops: 1
  optimizer_tensors: 2
  peak_memory: 479346696
  python_calls: 274
  replayed_kernels: 0
  reserved_memory: 606076928
  saved_bytes: 67108864
  slow_warnings: 0
  step_time: 0.01931
  step_time.compute: 0.01863
  step_time.memory: 0.0006813
  unfused_attention: 0
  unfused_ops: 0
phases:
  found:
  - {at: 'train.py:<module>', period: 50, cost: {bytes_moved: 1073807424, flops: 549755813888, host_syncs: 1, ops: 17, time: 0.03752}, code: f0cf16}
  steps: 256
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 3}
ops: {_foreach_add_: 1, addmm: 1, div: 1, mean: 1, mm: 1, mul: 2, ones_like: 1, pow: 2, sum: 1}
code:
- train.py 2394478b200ddcb76333660d67e8166f109c5c50febd9549387a47c0f110
- workloads/suite.py 478b200dca283953881a
timeline:
- host 500000000000000000000000000000000000000000000000000000000000
- stream 0 899999999999999999999999999999999999999999999999999999999999
- memory 333344445555555544445555666688889999444455555555444444444444
sites:
- train.py:<module> aten::_foreach_add_ bytes_moved=201375744 kernels=1 ops=1 optimizer_ops=1 python_calls=155 step_time=0.0001123 code=fae737 shape=e4ac9c
- train.py:<module> aten::mm bytes_moved=1207992328 exposed_time.float32=0.0163 flops.f32=274877906944 kernels=8 ops=15 peak_memory=345112580 python_calls=9 result_bytes=469778436 saved_bytes=67108864 step_time=0.0192 code=a70df8 shape=da4172
- train.py:<module> aten::ones_like bytes_moved=4 constant_ops=1 kernels=1 ops=1 peak_memory=4 python_calls=26 result_bytes=4 step_time=2e-06 code=e0fc93 shape=ed2dd9
- train.py:<module> set-up peak_memory=67108864 code=0f9a94
- train.py:<module> set-up peak_memory=67125248 code=b19f71
- train.py:<module> sync python_calls=84 code=8478b9
timing: []
