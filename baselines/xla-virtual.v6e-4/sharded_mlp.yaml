version: 1
workload: sharded_mlp
source: workloads/virtual_tpu.py
recorded_with: {device: v6e-4, devices: 4, jax: 0.7.1, jaxlib: 0.7.1, libtpu: 0.0.24, ml_dtypes: 0.7.0, nvidia_cublas_cu12: 12.8.4.1, nvidia_cuda_cupti_cu12: 12.8.90, nvidia_cuda_nvrtc_cu12: 12.8.93, nvidia_cuda_runtime_cu12: 12.8.90, nvidia_cudnn_cu12: 9.10.2.21, nvidia_cufft_cu12: 11.3.3.83, nvidia_cufile_cu12: 1.13.1.3, nvidia_curand_cu12: 10.3.9.90, nvidia_cusolver_cu12: 11.7.3.90, nvidia_cusparse_cu12: 12.5.8.93, nvidia_nccl_cu12: 2.27.5, nvidia_nvjitlink_cu12: 12.8.93, nvidia_nvshmem_cu12: 3.3.20, nvidia_nvtx_cu12: 12.8.90, pygments: 2.21.1, torch: 2.9.0, torch_xla: 2.9.0}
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
  CreateXlaTensor: 184
  DynamoSyncInputExecuteTime: 0
  ExecuteReplicated: 8
  MarkStep: 8
  SetShardingSpec: 40
  xla::_copy_from: 16
  xla::_propagate_xla_data: 16
  xla::_to_copy: 16
  xla::add: 16
  xla::detach_copy: 16
  xla::div: 8
  xla::empty_strided_symint: 8
  xla::empty_symint: 24
  xla::expand_copy_symint: 8
  xla::fill_: 8
  xla::mean: 8
  xla::mm: 40
  xla::mul: 16
  xla::pow: 16
  xla::relu: 8
  xla::t_copy: 32
  xla::threshold_backward: 8
fallback_ops: {}
cost:
  aliased_bytes: 4194304
  collective_bytes: 35651588
  collective_bytes.all-gather: 16777216
  collective_bytes.all-reduce: 4
  collective_bytes.all-to-all: 2097152
  collective_bytes.reduce-scatter: 16777216
  collectives: 6
  collectives.all-gather: 2
  collectives.all-reduce: 1
  collectives.all-to-all: 1
  collectives.reduce-scatter: 2
  compiled_ops: 0
  device_capacity: 33550237696
  device_memory: 8391200
  device_time: 0.0002514
  flops: 343597383680
  flops.bf16: 343597383680
  largest_graph: 31
  output_bytes: 16777220
  resident_memory: 8390656
  traced_flops: 343597383680
  traced_ops: 23
  unaliased_bytes: 544
  unestimated: 0
methods: {compiled_ops: 2, traced_ops: 2}
graphs:
- 9d1c0223b79d
sites:
- workloads/virtual_tpu.py:sharded mark_sharding device_memory=8388608 code=2ea3c1
- workloads/virtual_tpu.py:sharded_mlp mark_sharding device_memory=4194304 code=033faf
- workloads/virtual_tpu.py:sharded_mlp mark_sharding device_memory=4194304 code=eb1f55
- workloads/virtual_tpu.py:step aten::add collective_bytes=2097152 collectives=1 device_memory=512 device_us=17.01 ops=2 result_bytes=16777216 code=fae737 shape=86141d
- workloads/virtual_tpu.py:step aten::mm collective_bytes=16777216 collectives=2 device_memory=6291456 device_us=111.15 flops.bf16=137438953472 ops=5 result_bytes=226492416 code=6b27ca shape=4c0330
- workloads/virtual_tpu.py:step aten::mm collective_bytes=16777220 collectives=3 device_memory=2100224 device_us=120.79 flops.bf16=206158430208 ops=15 output_bytes=4 result_bytes=427819012 upcasts=8 code=7330bd shape=9c4e36
- workloads/virtual_tpu.py:step aten::ones_like ops=1 result_bytes=4 code=e0fc93 shape=ed2dd9
timing: []
