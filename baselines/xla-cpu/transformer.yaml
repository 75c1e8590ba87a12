version: 1
workload: transformer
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
  warmup_compiles: 1
  CachedCompile: 8
  CreateDataHandles: 648
  CreateXlaTensor: 3784
  DynamoSyncInputExecuteTime: 0
  ExecuteComputation: 8
  MarkStep: 8
  xla::_copy_from_and_resize: 16
  xla::_log_softmax: 8
  xla::_log_softmax_backward_data: 8
  xla::_propagate_xla_data: 216
  xla::_softmax: 16
  xla::_softmax_backward_data: 16
  xla::_unsafe_view: 88
  xla::add: 368
  xla::addcmul: 32
  xla::addmm: 16
  xla::all: 16
  xla::bmm: 96
  xla::detach_copy: 576
  xla::embedding_dense_backward: 8
  xla::embedding_symint: 8
  xla::empty_strided_symint: 8
  xla::empty_symint: 72
  xla::expand_copy_symint: 112
  xla::fill_: 24
  xla::isneginf: 16
  xla::mm: 200
  xla::mul: 192
  xla::native_batch_norm: 32
  xla::native_batch_norm_backward: 32
  xla::nll_loss_backward: 8
  xla::nll_loss_forward: 8
  xla::permute_copy: 32
  xla::relu: 16
  xla::select_copy: 48
  xla::select_scatter: 48
  xla::squeeze_copy: 32
  xla::sum: 136
  xla::t_copy: 504
  xla::threshold_backward: 16
  xla::transpose_copy: 288
  xla::unsqueeze_copy: 32
  xla::view_copy_symint: 1056
  xla::where: 16
  xla::zero_: 48
fallback_ops: {}
cost:
  aliased_bytes: 94352
  aliased_inputs: 27
  call_growth: 0
  collectives: 0
  compiled_memory: 599290
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  flops: 8306688
  flops.f32: 8306688
  input_size: 64
  largest_graph: 374
  output_bytes: 188708
  python_calls: 2701
  samples: 4
  samples.batches: 1
  slow_warnings: 0
  tokens: 64
  traced_flops: 8306688
  traced_ops: 416
phases: {}
methods: {compiled_ops: 2, debug_switches: 2, phases: 2, python_calls: 3, traced_flops: 3, traced_ops: 2}
code:
- workloads/training.py 9a1d478b18e96a83875fe882f57eb0b25ccd599f005114a18323e2f082ade59d875e9235609beb393964
graphs:
- 328dbc1d996a
sites:
- workloads/training.py:step aten::add ops=27 python_calls=2265 result_bytes=94352 code=fae737 shape=82be1e
- workloads/training.py:step aten::mm flops.f32=8306688 gradient_bytes=175904 ops=381 output_bytes=175904 python_calls=318 result_bytes=3746592 code=07bdfd shape=7eb902
- workloads/training.py:step aten::ones_like constant_ops=1 ops=1 python_calls=26 result_bytes=4 code=e0fc93 shape=bc16d0
- workloads/training.py:step aten::view_copy ops=7 output_bytes=4 python_calls=6 result_bytes=128520 code=157638 shape=4622c3
- workloads/training.py:step sync python_calls=84 code=8478b9
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 9.87 ms, iqr: 480 us, low: 95.5%, reference: 193 us}
