label: NVIDIA GH200 480GB
timed_as: h100
capability: "9.0"
multiprocessors: 132
cache: 60 MiB
bandwidth: 4000 GB/s
flops: 989 TFLOPS
tf32: 495 TFLOPS
float8: 1979 TFLOPS
int8: 1979 TFLOPS
float32: 67 TFLOPS
float64: 67 TFLOPS
power: 700 W
bus: 450 GB/s
link: 450 GB/s
memory: 94.50 GiB
context: 500 MiB
network: 25 GB/s
host_cores: 72
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: Taken to be 200 Gb/s
  - fields: [host_cores]
    source: Its Grace CPU
