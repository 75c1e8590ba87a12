version: 1
workload: train_step
source: workloads/training.py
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
  warmup_compiles: 2
  CachedCompile: 8
  CreateDataHandles: 136
  CreateXlaTensor: 352
  DynamoSyncInputExecuteTime: 0
  ExecuteComputation: 8
  MarkStep: 8
  xla::_log_softmax: 8
  xla::_log_softmax_backward_data: 8
  xla::_propagate_xla_data: 96
  xla::add: 64
  xla::addmm: 16
  xla::detach_copy: 88
  xla::empty_strided_symint: 8
  xla::empty_symint: 8
  xla::fill_: 8
  xla::mm: 24
  xla::mul: 32
  xla::nll_loss_backward: 8
  xla::nll_loss_forward: 8
  xla::relu: 8
  xla::sum: 16
  xla::t_copy: 88
  xla::threshold_backward: 8
  xla::view_copy_symint: 16
fallback_ops: {}
cost:
  aliased_bytes: 76880
  aliased_inputs: 8
  call_growth: 0
  collectives: 0
  compiled_memory: 195212
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  flops: 1294336
  flops.f32: 1294336
  input_size: 2048
  largest_graph: 68
  output_bytes: 115324
  python_calls: 1185
  samples: 32
  samples.batches: 1
  slow_warnings: 0
  traced_flops: 1294336
  traced_ops: 39
phases: {}
methods: {compiled_ops: 2, debug_switches: 2, phases: 2, python_calls: 3, traced_flops: 3, traced_ops: 2}
code:
- workloads/training.py 9a1d478b18e96a83875fe882f57eb0b25ccd599f005114a1832382ad56f9ec199cc82552f9cd
graphs:
- 17025bf002dd
sites:
- workloads/training.py:step aten::mm flops.f32=1294336 gradient_bytes=76880 ops=22 output_bytes=76880 python_calls=28 result_bytes=259408 code=07bdfd shape=c97048
- workloads/training.py:step aten::mul ops=12 python_calls=1039 result_bytes=115320 code=fae737 shape=645c2d
- workloads/training.py:step aten::nll_loss_backward ops=4 output_bytes=4 python_calls=6 result_bytes=3848 code=157638 shape=7cd5df
- workloads/training.py:step aten::ones_like constant_ops=1 ops=1 python_calls=26 result_bytes=4 code=e0fc93 shape=bc16d0
- workloads/training.py:step sync python_calls=84 code=8478b9
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 1.90 ms, iqr: 74 us, low: 95.5%, reference: 194 us}
