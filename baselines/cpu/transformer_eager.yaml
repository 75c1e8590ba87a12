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
  byte_growth: 0
  bytes_moved: 3379940
  call_growth: 0
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  dispatched_ops: 290
  external_calls: 0
  fallback_calls: 0
  flops: 8437760
  flops.f32: 8437760
  fused_attention: 2
  input_size: 64
  memory_growth: 0
  op_growth: 0
  optimizer_ops: 27
  optimizer_tensors: 27
  peak_memory: 373432
  python_calls: 649
  samples: 4
  samples.batches: 1
  saved_bytes: 202244
  slow_warnings: 0
  tokens: 64
  unfused_attention: 0
  unfused_ops: 0
phases: {}
methods: {compiled_ops: 3, debug_switches: 2, dispatched_ops: 2, flops: 4, host_syncs: 3, optimizer_ops: 2, peak_memory: 2, phases: 2, python_calls: 3, unfused_attention: 2}
ops: {_log_softmax: 1, _log_softmax_backward_data: 1, _scaled_dot_product_flash_attention_for_cpu: 2, _scaled_dot_product_flash_attention_for_cpu_backward: 2, add: 14, add_: 27, addmm: 7, clone: 21, embedding: 1, embedding_dense_backward: 1, mm: 20, native_layer_norm: 4, native_layer_norm_backward: 4, nll_loss_backward: 1, nll_loss_forward: 1, ones_like: 1, relu: 2, select_backward: 6, sum: 9, threshold_backward: 2}
code:
- workloads/training.py 9a1d478b18e96a83875fe882f57eb0b25ccd599f005114a18323e2f082ade59d875e9235609beb393964
sites:
- workloads/training.py:step aten::add_ bytes_moved=283056 ops=27 optimizer_ops=27 python_calls=213 code=fae737 shape=defe46
- workloads/training.py:step aten::mm bytes_moved=2890016 flops.f32=8437760 ops=254 peak_memory=201728 python_calls=318 result_bytes=1352848 saved_bytes=176128 code=07bdfd shape=066a65
- workloads/training.py:step aten::nll_loss_backward bytes_moved=206864 ops=8 peak_memory=76804 python_calls=6 result_bytes=77832 saved_bytes=26116 code=157638 shape=3b9c93
- workloads/training.py:step aten::ones_like bytes_moved=4 constant_ops=1 ops=1 peak_memory=4 python_calls=26 result_bytes=4 code=e0fc93 shape=bc16d0
- workloads/training.py:step sync python_calls=84 code=8478b9
- workloads/training.py:transformer set-up peak_memory=26000 code=196439
- workloads/training.py:transformer set-up peak_memory=544 code=e2a933
- workloads/training.py:transformer set-up peak_memory=68352 code=c067a1
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 2.51 ms, iqr: 98 us, low: 97.5%, reference: 196 us}
