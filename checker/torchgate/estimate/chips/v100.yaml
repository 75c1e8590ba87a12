label: Tesla V100-SXM2-32GB
timed_as: v100
capability: "7.0"
multiprocessors: 80
cache: 6 MiB
bandwidth: 900 GB/s
flops: 125 TFLOPS
int8: 62.8 TFLOPS
float32: 15.7 TFLOPS
float64: 7.8 TFLOPS
power: 300 W
bus: 16 GB/s
link: 150 GB/s
memory: 31.73 GiB
context: 500 MiB
network: 6.25 GB/s
host_cores: 12
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: NVIDIA's DGX-1
  - fields: [host_cores]
    source: AWS's p3dn.24xlarge
