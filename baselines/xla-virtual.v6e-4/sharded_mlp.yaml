version: 1
workload: sharded_mlp
source: workloads/virtual_tpu.py
recorded_with: {device: TPU v6 lite, devices: 4, jax: 0.7.1, jaxlib: 0.7.1, ml_dtypes: 0.7.0, nvidia_cublas_cu12: 12.8.4.1, nvidia_cuda_cupti_cu12: 12.8.90, nvidia_cuda_nvrtc_cu12: 12.8.93, nvidia_cuda_runtime_cu12: 12.8.90, nvidia_cudnn_cu12: 9.10.2.21, nvidia_cufft_cu12: 11.3.3.83, nvidia_cufile_cu12: 1.13.1.3, nvidia_curand_cu12: 10.3.9.90, nvidia_cusolver_cu12: 11.7.3.90, nvidia_cusparse_cu12: 12.5.8.93, nvidia_nccl_cu12: 2.27.5, nvidia_nvjitlink_cu12: 12.8.93, nvidia_nvshmem_cu12: 3.3.20, nvidia_nvtx_cu12: 12.8.90, pygments: 2.21.1, torch: 2.9.0, torch_xla: 2.9.0}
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
  aliased_bytes: 16777216
  aliased_inputs: 2
  barriers: 0
  basis_time.data_sheet: 0.0001741
  basis_time.fitted: 0.0001402
  call_growth: 0
  collective_bytes: 41943044
  collective_bytes.all-gather: 25165824
  collective_bytes.all-reduce: 4
  collective_bytes.reduce-scatter: 16777216
  collectives: 6
  collectives.all-gather: 3
  collectives.all-reduce: 1
  collectives.reduce-scatter: 2
  compiled_ops: 0
  converted_elements: 0
  debug_switches: 0
  device_memory: 39847936
  device_memory.buffers: 8390144
  device_memory.temporaries: 31457792
  device_time: 0.0003143
  device_time.memory: 0.0001402
  device_time.network: 0.0001741
  exposed_time.python: 8.3e-05
  flops: 343597383680
  flops.bf16: 343597383680
  host_time: 0.000664
  input_size: 8388608
  input_size.operands: 1
  kernel_time.all-gather: 0.0001016
  kernel_time.all-reduce: 4.8e-06
  kernel_time.dot: 0.0001234
  kernel_time.fusion: 1.263e-05
  kernel_time.reduce-scatter: 6.771e-05
  kernel_time.transpose: 4.21e-06
  largest_graph: 31
  output_bytes: 16777220
  python_calls: 415
  replicated_bytes: 1280
  slow_warnings: 0
  step_time: 0.000664
  step_time.host: 0.000664
  traced_flops: 343597383680
  traced_ops: 23
  unpriced: 0
phases: {}
input: {}
methods: {compiled_ops: 2, debug_switches: 2, device_time: 4, host_time: 4, phases: 2, prices: 139792, python_calls: 3, ranks: 2, step_time: 4, traced_flops: 3, traced_ops: 2, unpriced: 4}
code:
- workloads/virtual_tpu.py 66c5478b883773b96a83ff8126b6e66c69cbe73ddb22557edbd73121a22f1174e882c193007b599f0051f57e14a18323
timeline:
- host 999999999999999999999999999999999999999999970000000000000000
- stream 0 000000000000000000000000000000000000000000029999999999999999
- stream 1 000000000000000000000000000000000000000000029999200000000000
- memory 222222222222222222222222222224888899977799999777999998844222
graphs:
- 72b36778b683
sites:
- workloads/virtual_tpu.py:step aten::add device_time=1.143e-05 host_time=3e-05 ops=2 peak_memory=256 python_calls=299 replicated_bytes=256 result_bytes=16777216 code=fae737 shape=86141d
- workloads/virtual_tpu.py:step aten::mm collective_bytes.all-gather=16777216 collective_bytes.all-reduce=4 collective_bytes.reduce-scatter=8388608 collectives.all-gather=2 collectives.all-reduce=1 collectives.reduce-scatter=1 device_time=0.0001906 flops.bf16=206158430208 host_time=0.000225 ops=15 output_bytes=4 peak_memory=16778752 python_calls=3 replicated_bytes=1024 result_bytes=427819012 upcasts=8 code=7330bd shape=9c4e36
- workloads/virtual_tpu.py:step aten::mm collective_bytes.all-gather=8388608 collective_bytes.reduce-scatter=8388608 collectives.all-gather=1 collectives.reduce-scatter=1 device_time=0.0001123 flops.bf16=137438953472 host_time=7.5e-05 ops=5 peak_memory=23068672 python_calls=1 result_bytes=226492416 code=6b27ca shape=4c0330
- workloads/virtual_tpu.py:step aten::ones_like constant_ops=1 host_time=1.5e-05 ops=1 python_calls=26 result_bytes=4 code=e0fc93 shape=ed2dd9
- workloads/virtual_tpu.py:step sync python_calls=84 code=8478b9
timing: []
