version: 1
workload: transformer_gpu
source: workloads/training.py
recorded_with: {device: NVIDIA H100 80GB HBM3, devices: 1, torch: 2.9.0}
steps: 8
counters:
  blocking_copies: 0
  bytes_from_device: 0
  bytes_to_device: 0
  cache_flushes: 0
  compiles: 0
  cudnn_searches: 0
  dynamo_recompiles: 0
  graph_breaks: 0
  graph_captures: 0
  host_syncs: 0
  new_streams: 0
  pageable_copies: 0
  recompile_limit_hits: 0
  transfers_to_device: 0
fallback_ops: {}
cost:
  basis_time.data_sheet: 0.0005299
  basis_time.fitted: 0.0159
  basis_time.measured: 0.1022
  byte_growth: 0
  bytes_moved: 158852244526
  call_growth: 0
  collective_bytes: 0
  collectives: 0
  compiled_bytes: 0
  compiled_kernels: 0
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  device_memory: 22118138368
  device_time: 0.1187
  device_time.compute: 0.05193
  device_time.memory: 0.06673
  dispatched_ops: 2289
  external_calls: 0
  fallback_calls: 0
  flops: 28703266439168
  flops.bf16: 28703266439168
  fused_attention: 16
  host_time: 0.01317
  input_size: 16384
  kernel_time._fused_adamw_: 0.003053
  kernel_time._log_softmax: 0.004297
  kernel_time._log_softmax_backward_data: 0.006945
  kernel_time._to_copy: 0.004751
  kernel_time.add: 0.002314
  kernel_time.add_: 0.008249
  kernel_time.clone: 0.006531
  kernel_time.flash_attention: 0.01551
  kernel_time.matmul_half: 0.03642
  kernel_time.native_dropout: 0.002642
  kernel_time.native_dropout_backward: 0.003095
  kernel_time.native_layer_norm: 0.002934
  kernel_time.native_layer_norm_backward: 0.004367
  kernel_time.relu: 0.00142
  kernel_time.select_backward: 0.007742
  kernel_time.sum: 0.0054
  kernel_time.threshold_backward: 0.002048
  kernels: 1210
  memory_growth: 0
  non_flash_attention: 0
  op_growth: 0
  optimizer_ops: 2
  optimizer_tensors: 195
  peak_memory: 22118021904
  python_calls: 4825
  replayed_kernels: 0
  reserved_memory: 23244832768
  samples: 16
  samples.batches: 1
  saved_bytes: 13482983810
  slow_warnings: 0
  step_time: 0.1187
  step_time.compute: 0.05193
  step_time.memory: 0.06673
  tokens: 16384
  unfused_attention: 0
  unfused_ops: 0
  unpriced: 0
phases: {}
input: {}
methods: {bytes_moved: 2, compiled_ops: 3, debug_switches: 2, device_time: 4, dispatched_ops: 3, flops: 4, host_time: 4, optimizer_ops: 2, phases: 2, prices: 230886, python_calls: 3, step_time: 4, unfused_attention: 2, unpriced: 4}
ops: {_foreach_add_: 1, _fused_adamw_: 1, _log_softmax: 1, _log_softmax_backward_data: 1, _scaled_dot_product_flash_attention: 16, _scaled_dot_product_flash_attention_backward: 16, _to_copy: 358, add: 32, add_: 80, addmm: 49, clone: 65, embedding: 1, embedding_dense_backward: 1, mm: 146, native_dropout: 48, native_dropout_backward: 48, native_layer_norm: 32, native_layer_norm_backward: 32, nll_loss_backward: 1, nll_loss_forward: 1, ones_like: 1, relu: 16, select_backward: 48, sum: 65, threshold_backward: 16}
code:
- workloads/training.py 9a1d478b18e96a83875fe882f57eb0b25ccd599f005114a1832369580d2a2b43bb3b8f9dbe1b3cc060d9fecf4ce8b841
timeline:
- host 999999600000000000000000000000000000000000000000000000000000
- stream 0 999999999999999999999999999999999999999999999999999999999999
- memory 222223333444555566679977777666666665555555544444444433333332
sites:
- workloads/training.py:step aten::_fused_adamw_ bytes_moved=9747601700 kernels=17 ops=2 optimizer_ops=2 peak_memory=2436900620 python_calls=2297 step_time=0.003057 code=fae737 shape=c463ea
- workloads/training.py:step aten::mm bytes_moved=135917226752 flops.bf16=28703266439168 kernels=1186 ops=2278 peak_memory=13517455744 python_calls=2409 result_bytes=51345892736 saved_bytes=11834491264 step_time=0.1038 upcasts=1560 code=07bdfd shape=ca8d90
- workloads/training.py:step aten::nll_loss_backward bytes_moved=13187416072 kernels=6 ops=8 peak_memory=4945084418 python_calls=6 result_bytes=4945346564 saved_bytes=1648492546 step_time=0.01177 code=157638 shape=160161
- workloads/training.py:step aten::ones_like bytes_moved=2 constant_ops=1 kernels=1 ops=1 peak_memory=2 python_calls=26 result_bytes=2 step_time=2e-06 code=e0fc93 shape=1ace02
- workloads/training.py:step sync python_calls=85 code=8478b9
- workloads/training.py:transformer_gpu set-up peak_memory=131200 code=322fd4
- workloads/training.py:transformer_gpu set-up peak_memory=412291584 code=5579e5
- workloads/training.py:transformer_gpu set-up peak_memory=806158336 code=d35c49
timing: []
