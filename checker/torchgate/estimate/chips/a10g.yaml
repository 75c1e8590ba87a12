label: NVIDIA A10G
timed_as: geforce
capability: "8.6"
multiprocessors: 80
cache: 6 MiB
bandwidth: 600 GB/s
flops: 70 TFLOPS
tf32: 35 TFLOPS
int8: 140 TFLOPS
float32: 35 TFLOPS
float64: 0.55 TFLOPS
power: 300 W
bus: 32 GB/s
link: 32 GB/s
memory: 22.06 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 12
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
    source: AWS's g5.12xlarge
