version: 1
workload: sharded
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0}
steps: 2
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  bytes_moved: 27945488
  collective_bytes: 8396800
  collective_bytes.all-gather: 4198400
  collective_bytes.reduce-scatter: 4198400
  collectives: 2
  collectives.all-gather: 1
  collectives.reduce-scatter: 1
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  dispatched_ops: 27
  external_calls: 0
  fallback_calls: 0
  flops: 33554432
  flops.f32: 33554432
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 9511968
  python_calls: 1794
  saved_bytes: 0
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {add_: 2, addmm: 1, mm: 1, ones_like: 1, sum: 2, 'c10d::_allgather_base_': 1, 'c10d::_reduce_scatter_base_': 1, 'fsdp::all_gather_copy_in': 1, 'fsdp::chunk_cat': 1, 'fsdp::split_with_sizes_copy': 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b860529562c4e32367f6f67ce8824c28599f14a125a8
sites:
- workloads/suite.py:sharded set-up peak_memory=557600 code=5f965e
- workloads/suite.py:step aten::empty bytes_moved=5772804 collective_bytes=4198400 collectives=1 ops=10 peak_memory=524800 python_calls=842 result_bytes=4723204 code=e0fc93 shape=35bed0
- workloads/suite.py:step aten::mm bytes_moved=22172684 collective_bytes=4198400 collectives=1 flops.f32=33554432 ops=17 peak_memory=8429568 python_calls=937 result_bytes=8954372 code=fe1401 shape=5ccfcb
timing: []
