version: 1
workload: train
source: workloads/suite.py
recorded_with: {device: CPU, devices: 1, torch: 2.9.0}
steps: 8
counters:
  dynamo_recompiles: 0
  graph_breaks: 0
  host_syncs: 0
  recompile_limit_hits: 0
fallback_ops: {}
cost:
  compiled_ops: 0
  dispatched_ops: 18
  flops: 16384
  flops.f32: 16384
  peak_memory: 5672
sites:
- workloads/suite.py:step aten::add_ ops=2 code=fae737 shape=914732
- workloads/suite.py:step aten::mm flops.f32=16384 ops=15 peak_memory=2564 result_bytes=4132 code=f27974 shape=dfc3ec
- workloads/suite.py:step aten::ones_like ops=1 peak_memory=4 result_bytes=4 code=e0fc93 shape=ed2dd9
- workloads/suite.py:train set-up peak_memory=1056 code=25ac42
- workloads/suite.py:train set-up peak_memory=2048 code=9b9424
timing: []
