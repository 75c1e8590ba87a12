version: 1
workload: transformer_eager
source: workloads/training.py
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
  dispatched_ops: 290
  flops: 8437760
  flops.f32: 8437760
  peak_memory: 373432
methods: {compiled_ops: 2, dispatched_ops: 2, flops: 2, host_syncs: 2, peak_memory: 2}
sites:
- workloads/training.py:step aten::add_ ops=27 code=fae737 shape=defe46
- workloads/training.py:step aten::mm flops.f32=8437760 ops=254 peak_memory=201728 result_bytes=1352848 code=07bdfd shape=5f4f7b
- workloads/training.py:step aten::nll_loss_backward ops=8 peak_memory=76804 result_bytes=77832 code=157638 shape=9a2c37
- workloads/training.py:step aten::ones_like ops=1 peak_memory=4 result_bytes=4 code=e0fc93 shape=bc16d0
- workloads/training.py:transformer set-up peak_memory=26000 code=196439
- workloads/training.py:transformer set-up peak_memory=544 code=e2a933
- workloads/training.py:transformer set-up peak_memory=68352 code=c067a1
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 2.51 ms, iqr: 98 us, low: 97.5%, reference: 196 us}
