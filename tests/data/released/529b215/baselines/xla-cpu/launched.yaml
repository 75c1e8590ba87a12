version: 1
workload: launched
source: workloads/suite.py
recorded_with: {device: CPU, devices: 4, torch: 2.9.0, torch_xla: 2.9.0}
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
  python_calls: 468
  traced_flops: 16384
  traced_ops: 18
methods: {compiled_ops: 2, traced_ops: 2}
code:
- launched.py 478b69363ba5200d53dcc80a609ba222fc6cf57e506b599ffa992d3509a25d35a19c820e
- workloads/suite.py 478b200dca286a83a9184d48ba508022
graphs:
- 9c8046f44165
sites:
- launched.py:<module> aten::mm executions=8 flops.f32=16384 gradient_bytes=2112 ops=18 output_bytes=2116 python_calls=468 result_bytes=10856 code=5b4c1c shape=8026a9
- launched.py:main aten::add ops=2 python_calls=285 result_bytes=1056 code=8f496b shape=027f72
- launched.py:main aten::mm flops.f32=16384 gradient_bytes=2112 ops=15 output_bytes=2116 python_calls=9 result_bytes=9796 code=f27974 shape=6bbc06
- launched.py:main aten::ones_like ops=1 python_calls=26 result_bytes=4 code=e0fc93 shape=ed2dd9
- launched.py:main sync executions=8 python_calls=64 code=a783ab
- launched.py:main sync python_calls=84 code=8478b9
timing: []
