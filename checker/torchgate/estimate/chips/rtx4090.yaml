label: NVIDIA GeForce RTX 4090
timed_as: geforce
capability: "8.9"
multiprocessors: 128
cache: 72 MiB
bandwidth: 1008 GB/s
flops: 165.2 TFLOPS
tf32: 82.6 TFLOPS
float8: 330.3 TFLOPS
int8: 660.6 TFLOPS
float32: 82.6 TFLOPS
float64: 1.29 TFLOPS
power: 450 W
bus: 32 GB/s
link: 32 GB/s
memory: 23.65 GiB
context: 380 MiB
network: 12.5 GB/s
host_cores: 16
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: In use beyond torch's reserve, in a public out-of-memory message
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Taken to be a desktop's
