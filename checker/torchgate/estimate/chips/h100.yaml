label: NVIDIA H100 80GB HBM3
timed_as: h100
capability: "9.0"
multiprocessors: 132
cache: 50 MiB
bandwidth: 3350 GB/s
flops: 989 TFLOPS
tf32: 495 TFLOPS
float8: 1979 TFLOPS
int8: 1979 TFLOPS
float32: 67 TFLOPS
float64: 67 TFLOPS
power: 700 W
bus: 64 GB/s
link: 450 GB/s
memory: 79.11 GiB
context: 500 MiB
network: 50 GB/s
host_cores: 24
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: NVIDIA's DGX H100
  - fields: [host_cores]
    source: AWS's p5.48xlarge
