version: 1
workload: pending_input
source: workloads/compiled.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0, torch_xla: 2.9.0}
steps: 8
counters:
  bytes_from_device: 0
  bytes_to_device: 0
  compiles: 0
  dynamo_recompiles: 0
  executions: 16
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
  transfers_to_device: 0
  warmup_compiles: 2
  CachedCompile: 8
  CreateDataHandles: 16
  CreateXlaTensor: 24
  DynamoSyncInputExecuteTime: 8
  ExecuteComputation: 8
  MarkStep: 8
  xla::mul: 8
fallback_ops: {}
cost:
  aliased_bytes: 0
  aliased_inputs: 0
  call_growth: 0
  collectives: 0
  compiled_memory: 2056
  compiled_ops: 2
  converted_elements: 0
  debug_switches: 0
  flops: 4096
  flops.f32: 4096
  input_size: 128
  joined_memory: 3092
  joined_ops: 3
  largest_graph: 2
  output_bytes: 1024
  python_calls: 138
  samples: 8
  samples.batches: 1
  slow_warnings: 0
  traced_flops: 4096
  traced_ops: 1
phases: {}
methods: {compiled_ops: 2, debug_switches: 2, phases: 2, python_calls: 3, traced_flops: 3, traced_ops: 2}
code:
- workloads/compiled.py 0be5478b6a8382adb8144bc3c2bde2d2e882285a8323
graphs:
- 1f978a5f0e45
- 4da8ba99348f
sites:
- workloads/compiled.py:<lambda> aten::mm compiled_ops=2 flops.f32=4096 output_bytes=512 python_calls=107 result_bytes=1024 code=4b3889 shape=40abdb
- workloads/compiled.py:step aten::mm compiled_ops=2 executions=16 flops.f32=4096 ops=1 output_bytes=512 python_calls=136 result_bytes=1536 DynamoSyncInputExecuteTime=8 code=d2ec66 shape=37a444
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 696 us, iqr: 110 us, low: 66.5%, reference: 202 us}
