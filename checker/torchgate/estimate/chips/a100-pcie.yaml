label: NVIDIA A100 80GB PCIe
timed_as: a100
capability: "8.0"
multiprocessors: 108
cache: 40 MiB
bandwidth: 1935 GB/s
flops: 312 TFLOPS
tf32: 156 TFLOPS
int8: 624 TFLOPS
float32: 19.5 TFLOPS
float64: 19.5 TFLOPS
power: 300 W
bus: 32 GB/s
link: 32 GB/s
memory: 79.25 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 24
rated_power: 400 W
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: Taken to be that of the SXM board with as much memory
  - fields: [context]
    source: In use beyond torch's reserve, in a public out-of-memory message
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Azure's NC24ads A100 v4
  - fields: [rated_power]
    source: The SXM board's, since its constants are that board's
