label: NVIDIA L40S
timed_as: l40s
capability: "8.9"
multiprocessors: 142
cache: 96 MiB
bandwidth: 864 GB/s
flops: 362 TFLOPS
tf32: 183 TFLOPS
float8: 733 TFLOPS
int8: 733 TFLOPS
float32: 91.6 TFLOPS
float64: 1.4 TFLOPS
power: 350 W
bus: 32 GB/s
link: 32 GB/s
memory: 44.53 GiB
context: 490 MiB
network: 12.5 GB/s
host_cores: 12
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
    source: AWS's g6e.12xlarge
