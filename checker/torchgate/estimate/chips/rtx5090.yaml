label: NVIDIA GeForce RTX 5090
timed_as: geforce
capability: "12.0"
multiprocessors: 170
cache: 96 MiB
bandwidth: 1792 GB/s
flops: 209.5 TFLOPS
tf32: 104.8 TFLOPS
float8: 419 TFLOPS
int8: 838 TFLOPS
float4: 1676 TFLOPS
float32: 104.8 TFLOPS
float64: 1.64 TFLOPS
power: 575 W
bus: 64 GB/s
link: 64 GB/s
memory: 31.37 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 16
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float4, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Taken to be a desktop's
