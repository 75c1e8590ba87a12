version: 1
workload: dispatch_xla[op=view]
source: workloads/dispatch.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0, torch_xla: 2.9.0}
steps: 8
counters:
  bytes_from_device: 0
  bytes_to_device: 0
  compiles: 0
  dynamo_recompiles: 0
  executions: 0
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
  transfers_to_device: 0
  warmup_compiles: 0
  CreateXlaTensor: 800
  DynamoSyncInputExecuteTime: 0
  MarkStep: 8
  xla::view_copy_symint: 800
fallback_ops: {}
cost:
  aliased_bytes: 0
  aliased_inputs: 0
  call_growth: 0
  collectives: 0
  compiled_memory: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  flops: 0
  largest_graph: 0
  output_bytes: 0
  python_calls: 202
  slow_warnings: 0
  traced_flops: 0
  traced_ops: 100
phases: {}
methods: {compiled_ops: 2, debug_switches: 2, phases: 2, python_calls: 3, traced_flops: 3, traced_ops: 2}
code:
- workloads/dispatch.py 269d478b6a8367d3fa08de30834d4f5a59461194b02b1b89b6748ca20452e882d4c116598323
sites:
- workloads/dispatch.py:<lambda> aten::view_copy ops=100 python_calls=100 result_bytes=1600 code=3194aa shape=e796c6
- workloads/dispatch.py:step aten::view_copy ops=100 python_calls=200 result_bytes=1600 code=b422ce shape=e796c6
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 658 us, iqr: 44 us, low: 94.9%, reference: 198 us}
