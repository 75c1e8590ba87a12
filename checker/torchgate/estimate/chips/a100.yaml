label: NVIDIA A100-SXM4-80GB
timed_as: a100
capability: "8.0"
multiprocessors: 108
cache: 40 MiB
bandwidth: 2039 GB/s
flops: 312 TFLOPS
tf32: 156 TFLOPS
int8: 624 TFLOPS
float32: 19.5 TFLOPS
float64: 19.5 TFLOPS
power: 400 W
bus: 32 GB/s
link: 300 GB/s
memory: 79.25 GiB
context: 500 MiB
network: 25 GB/s
host_cores: 12
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: In use beyond torch's reserve, in a public out-of-memory message
  - fields: [network]
    source: NVIDIA's DGX A100
  - fields: [host_cores]
    source: AWS's p4de.24xlarge
