version: 1
workload: inductor
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, filelock: 4.7.0, jinja2: 3.1.6, markupsafe: 3.0.4, networkx: 3.6.1, setuptools: 65.5.0, torch: 2.9.0}
steps: 8
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  bytes_moved: 81920
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 81920
  compiled_kernels: 1
  compiled_ops: 3
  dispatched_ops: 0
  external_calls: 1
  fallback_calls: 0
  flops: 524288
  flops.f32: 524288
  fused_attention: 0
  memory_growth: 0
  optimizer_ops: 0
  optimizer_tensors: 0
  peak_memory: 32768
  python_calls: 186
  saved_bytes: 0
  unfused_attention: 0
  unfused_ops: 0
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
ops: {generated_kernel: 1, mm: 1}
code:
- workloads/suite.py 478b200dca286a83a9184d48ba508022b860529553121f9344fa5cff
sites:
- workloads/suite.py:<lambda> aten::mm compiled_ops=3 flops.f32=524288 python_calls=171 result_bytes=49152 code=e79ffa shape=450ae0
- workloads/suite.py:inductor aten::mm bytes_moved=81920 compiled_bytes=81920 compiled_kernels=1 compiled_ops=3 external_calls=1 flops.f32=524288 peak_memory=32768 python_calls=142 result_bytes=49152 code=e628a1 shape=450ae0
timing: []
