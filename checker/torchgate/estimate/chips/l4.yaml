label: NVIDIA L4
timed_as: l4
capability: "8.9"
multiprocessors: 58
cache: 48 MiB
bandwidth: 300 GB/s
flops: 121 TFLOPS
tf32: 60 TFLOPS
float8: 242 TFLOPS
int8: 242 TFLOPS
float32: 30.3 TFLOPS
float64: 0.47 TFLOPS
power: 72 W
bus: 32 GB/s
link: 32 GB/s
memory: 22.05 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 12
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Google's g2-standard-12
