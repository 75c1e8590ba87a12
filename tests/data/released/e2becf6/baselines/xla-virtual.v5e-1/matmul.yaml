version: 1
workload: matmul
source: workloads/tpu.py
recorded_with: {device: TPU v5 lite, devices: 1, torch: 2.9.0, torch_xla: 2.9.0}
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
  barriers: 0
  call_growth: 0
  collective_bytes: 0
  collectives: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  device_memory: 16777216
  device_memory.buffers: 8388608
  device_memory.temporaries: 8388608
  device_time: 8.841e-05
  device_time.compute: 8.841e-05
  exposed_time.python: 3.0e-06
  flops: 17179869184
  flops.bf16: 17179869184
  host_time: 0.000219
  kernel_time.dot: 8.841e-05
  largest_graph: 1
  output_bytes: 8388608
  python_calls: 15
  replicated_bytes: 0
  slow_warnings: 0
  step_time: 0.000219
  step_time.host: 0.000219
  traced_flops: 17179869184
  traced_ops: 1
phases: {}
methods: {compiled_ops: 2, traced_flops: 2, traced_ops: 2}
code:
- workloads/tpu.py 478b200dca280824d15029cbcc86
timeline:
- host 999999999999999999999999999999999999999999700000000000000000
- stream 0 000000000000000000000000000000000000000000299999999999999999
- memory 444444444444444444449999999999999999999999999999999999999999
graphs:
- aeca6c06ec75
sites:
- workloads/tpu.py:<lambda> aten::mm device_time=8.841e-05 flops.bf16=17179869184 host_time=1.5e-05 ops=1 output_bytes=8388608 peak_memory=16777216 result_bytes=8388608 code=77e628 shape=d473a3
timing: []
