version: 1
workload: compiled
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0, torch_xla: 2.9.0}
steps: 8
counters:
  bytes_from_device: 0
  bytes_to_device: 0
  compiles: 0
  dynamo_recompiles: 0
  executions: 8
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
  transfers_to_device: 0
  warmup_compiles: 1
  CreateDataHandles: 8
  CreateXlaTensor: 8
  DynamoSyncInputExecuteTime: 0
  MarkStep: 8
fallback_ops: {}
cost:
  aliased_bytes: 0
  aliased_inputs: 0
  collectives: 0
  compiled_memory: 520
  compiled_ops: 2
  flops: 1024
  flops.f32: 1024
  largest_graph: 2
  output_bytes: 256
  traced_ops: 0
graphs:
- a307d42de7fd
sites:
- workloads/suite.py:<lambda> aten::mm compiled_ops=2 executions=8 flops.f32=1024 output_bytes=256 result_bytes=512 code=7439e0 shape=19c507
- workloads/suite.py:<lambda> aten::mm compiled_ops=2 flops.f32=1024 output_bytes=256 result_bytes=512 code=a0f418 shape=19c507
timing: []
