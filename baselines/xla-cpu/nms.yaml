version: 1
workload: nms
source: workloads/detection.py
recorded_with: {device: CPU, devices: 1, pillow: 13.0.0, torch: 2.9.0, torch_xla: 2.9.0, torchvision: 0.24.0}
steps: 8
counters:
  bytes_from_device: 10240
  bytes_to_device: 3008
  compiles: 0
  dynamo_recompiles: 0
  executions: 8
  graph_breaks: 0
  host_syncs: 8
  recompile_limit_hits: 0
  transfers_to_device: 8
  warmup_compiles: 1
  CachedCompile: 8
  CreateDataHandles: 16
  CreateXlaTensor: 16
  DynamoSyncInputExecuteTime: 0
  ExecuteComputation: 8
  MarkStep: 8
  TransferFromDeviceTime: 8
  TransferToDeviceTime: 8
  xla::_copy_from: 8
  xla::_to_copy: 8
  xla::_to_cpu: 8
  xla::empty_symint: 8
  xla::nms_kernel: 8
  xla::sigmoid: 8
fallback_ops:
  torchvision::nms: 8
cost:
  aliased_bytes: 0
  aliased_inputs: 0
  call_growth: 0
  collectives: 0
  compiled_memory: 520
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  flops: 0
  largest_graph: 1
  output_bytes: 256
  python_calls: 16
  slow_warnings: 0
  traced_flops: 0
  traced_ops: 2
phases: {}
methods: {compiled_ops: 2, debug_switches: 2, phases: 2, python_calls: 3, traced_flops: 3, traced_ops: 2}
code:
- workloads/detection.py e1da478b7e926a8382ad2c4e9364ea7f7950e882745a8323
graphs:
- 4394291ac247
sites:
- torchvision/ops/boxes.py:nms library host_syncs=8 ops=1 transfers_to_device=8 torchvision::nms=8 code=8aab33
- workloads/detection.py:step torchvision::nms bytes_from_device=10240 bytes_to_device=3008 executions=8 host_syncs=8 ops=2 output_bytes=376 python_calls=14 result_bytes=632 transfers_to_device=8 torchvision::nms=8 code=7b94e6 shape=79ee58
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 438 us, iqr: 29 us, low: 92.5%, reference: 197 us}
