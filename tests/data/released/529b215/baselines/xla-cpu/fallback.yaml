version: 1
workload: fallback
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0, torch_xla: 2.9.0}
steps: 8
counters:
  bytes_from_device: 2048
  bytes_to_device: 0
  compiles: 0
  dynamo_recompiles: 0
  executions: 0
  graph_breaks: 0
  host_syncs: 8
  recompile_limit_hits: 0
  transfers_to_device: 0
  warmup_compiles: 0
  CreateXlaTensor: 8
  DynamoSyncInputExecuteTime: 0
  MarkStep: 8
  TransferFromDeviceTime: 8
  xla::_copy_from: 8
  xla::_to_copy: 8
  xla::_to_cpu: 8
  xla::empty_symint: 8
fallback_ops:
  aten::median: 8
cost:
  aliased_bytes: 0
  aliased_inputs: 0
  collectives: 0
  compiled_memory: 0
  compiled_ops: 0
  flops: 0
  largest_graph: 0
  output_bytes: 0
  python_calls: 16
  traced_flops: 0
  traced_ops: 1
methods: {compiled_ops: 2, traced_ops: 2}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba50802241be8798711a1489
sites:
- workloads/suite.py:<lambda> aten::median bytes_from_device=2048 host_syncs=8 ops=1 output_bytes=4 python_calls=1 result_bytes=4 aten::median=8 code=6ee745 shape=4fa486
timing: []
