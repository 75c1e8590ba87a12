label: NVIDIA B300 SXM6 AC
timed_as: b300
capability: "10.3"
multiprocessors: 148
cache: 126 MiB
bandwidth: 8000 GB/s
flops: 2250 TFLOPS
tf32: 1100 TFLOPS
float8: 4500 TFLOPS
int8: 153.5 TFLOPS
float4: 14000 TFLOPS
float32: 75 TFLOPS
float64: 1.2 TFLOPS
power: 1100 W
bus: 128 GB/s
link: 900 GB/s
memory: 267.69 GiB
context: 500 MiB
network: 100 GB/s
host_cores: 24
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float4, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: NVIDIA's DGX B300
  - fields: [host_cores]
    source: AWS's p6-b300.48xlarge
