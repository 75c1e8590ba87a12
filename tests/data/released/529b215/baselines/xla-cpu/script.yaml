version: 1
workload: script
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
  warmup_compiles: 0
  CachedCompile: 8
  CreateDataHandles: 56
  CreateXlaTensor: 144
  DynamoSyncInputExecuteTime: 0
  ExecuteComputation: 8
  MarkStep: 8
  xla::_propagate_xla_data: 16
  xla::add: 16
  xla::addmm: 8
  xla::detach_copy: 40
  xla::div: 8
  xla::empty_strided_symint: 8
  xla::empty_symint: 8
  xla::expand_copy_symint: 8
  xla::fill_: 8
  xla::mean: 8
  xla::mm: 8
  xla::mul: 16
  xla::pow: 16
  xla::sum: 8
  xla::t_copy: 32
  xla::view_copy_symint: 8
fallback_ops: {}
cost:
  aliased_bytes: 1056
  aliased_inputs: 2
  collectives: 0
  compiled_memory: 5316
  compiled_ops: 0
  flops: 16384
  flops.f32: 16384
  largest_graph: 23
  output_bytes: 2116
  python_calls: 465
  traced_flops: 16384
  traced_ops: 18
methods: {compiled_ops: 2, traced_ops: 2}
code:
- train.py 2394478b200da0f6697c660dcc7c1504109c999efebd9549ea953e37406d1a255d35
- workloads/suite.py 478b200dca286a83a9184d48ba508022
graphs:
- 9c8046f44165
sites:
- train.py:<module> aten::add ops=2 python_calls=282 result_bytes=1056 code=fae737 shape=027f72
- train.py:<module> aten::mm flops.f32=16384 gradient_bytes=2112 ops=15 output_bytes=2116 python_calls=9 result_bytes=9796 code=f27974 shape=6bbc06
- train.py:<module> aten::ones_like ops=1 python_calls=26 result_bytes=4 code=e0fc93 shape=ed2dd9
- train.py:<module> sync executions=8 python_calls=64 code=a783ab
- train.py:<module> sync python_calls=84 code=8478b9
timing: []
