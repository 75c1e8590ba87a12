label: NVIDIA H100 PCIe
timed_as: h100
capability: "9.0"
multiprocessors: 114
cache: 50 MiB
bandwidth: 2000 GB/s
flops: 756 TFLOPS
tf32: 378 TFLOPS
float8: 1513 TFLOPS
int8: 1513 TFLOPS
float32: 51 TFLOPS
float64: 51 TFLOPS
power: 350 W
bus: 64 GB/s
link: 64 GB/s
memory: 79.11 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 16
rated_power: 605 W
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: Taken to be that of the SXM board with as much memory
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Taken to be a desktop's
  - fields: [rated_power]
    source: The SXM board's for as many multiprocessors, since its constants are that board's
