version: 1
workload: matmul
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
  CachedCompile: 8
  CreateDataHandles: 8
  CreateXlaTensor: 8
  DynamoSyncInputExecuteTime: 0
  ExecuteComputation: 8
  MarkStep: 8
  xla::mm: 8
fallback_ops: {}
cost:
  aliased_bytes: 0
  aliased_inputs: 0
  collectives: 0
  compiled_memory: 32776
  compiled_ops: 0
  flops: 524288
  flops.f32: 524288
  largest_graph: 1
  output_bytes: 16384
  traced_ops: 1
graphs:
- 13ec267f66dc
sites:
- workloads/suite.py:<lambda> aten::mm flops.f32=524288 ops=1 output_bytes=16384 result_bytes=16384 code=77e628 shape=454cca
timing: []
