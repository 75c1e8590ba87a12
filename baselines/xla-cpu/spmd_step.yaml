version: 1
workload: spmd_step
source: workloads/spmd.py
recorded_with: {device: CPU, devices: 4, jax: 0.7.1, jaxlib: 0.7.1, ml_dtypes: 0.7.0, nvidia_cublas_cu12: 12.8.4.1, nvidia_cuda_cupti_cu12: 12.8.90, nvidia_cuda_nvrtc_cu12: 12.8.93, nvidia_cuda_runtime_cu12: 12.8.90, nvidia_cudnn_cu12: 9.10.2.21, nvidia_cufft_cu12: 11.3.3.83, nvidia_cufile_cu12: 1.13.1.3, nvidia_curand_cu12: 10.3.9.90, nvidia_cusolver_cu12: 11.7.3.90, nvidia_cusparse_cu12: 12.5.8.93, nvidia_nccl_cu12: 2.27.5, nvidia_nvjitlink_cu12: 12.8.93, nvidia_nvshmem_cu12: 3.3.20, nvidia_nvtx_cu12: 12.8.90, pygments: 2.21.1, torch: 2.9.0, torch_xla: 2.9.0}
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
  warmup_compiles: 2
  CachedCompile: 8
  CreateXlaTensor: 144
  DynamoSyncInputExecuteTime: 0
  ExecuteReplicated: 8
  MarkStep: 8
  SetShardingSpec: 72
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
  call_growth: 0
  collectives: 3
  compiled_memory: 3824
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  flops: 16384
  flops.f32: 16384
  input_size: 512
  largest_graph: 25
  output_bytes: 2116
  python_calls: 393
  samples: 16
  samples.batches: 1
  slow_warnings: 0
  traced_flops: 16384
  traced_ops: 18
phases: {}
methods: {compiled_ops: 2, debug_switches: 2, phases: 2, python_calls: 3, traced_flops: 3, traced_ops: 2}
code:
- workloads/spmd.py 443c478b883773b96a83d08d2be1e66cb96903118829609bcdb79cc9e882f57e10f7599f005114a18323
graphs:
- 3db20cadd6e1
sites:
- workloads/spmd.py:step aten::add ops=2 python_calls=272 result_bytes=1056 code=fae737 shape=027f72
- workloads/spmd.py:step aten::mm flops.f32=16384 gradient_bytes=2112 ops=15 output_bytes=2116 python_calls=9 result_bytes=9796 code=4235f3 shape=6bbc06
- workloads/spmd.py:step aten::ones_like constant_ops=1 ops=1 python_calls=26 result_bytes=4 code=e0fc93 shape=ed2dd9
- workloads/spmd.py:step sync python_calls=84 code=8478b9
timing:
- {machine: AMD EPYC 25/1, python: 3.11.7, torch: 2.9.0+cu128, median: 1.51 ms, iqr: 200 us, low: 90.1%, reference: 192 us}
