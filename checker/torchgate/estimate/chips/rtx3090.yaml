label: NVIDIA GeForce RTX 3090
timed_as: geforce
capability: "8.6"
multiprocessors: 82
cache: 6 MiB
bandwidth: 936 GB/s
flops: 71 TFLOPS
tf32: 35.6 TFLOPS
int8: 284 TFLOPS
float32: 35.6 TFLOPS
float64: 0.56 TFLOPS
power: 350 W
bus: 32 GB/s
link: 32 GB/s
memory: 23.68 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 16
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Taken to be a desktop's
