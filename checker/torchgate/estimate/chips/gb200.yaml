label: NVIDIA GB200
timed_as: gb200
capability: "10.0"
multiprocessors: 152
cache: 126 MiB
bandwidth: 8000 GB/s
flops: 2500 TFLOPS
tf32: 1250 TFLOPS
float8: 5000 TFLOPS
int8: 5000 TFLOPS
float4: 10000 TFLOPS
float32: 80 TFLOPS
float64: 40 TFLOPS
power: 1200 W
bus: 450 GB/s
link: 900 GB/s
memory: 184.31 GiB
context: 500 MiB
network: 50 GB/s
linked: 72
host_cores: 36
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float4, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network, linked]
    source: NVIDIA's GB200 NVL72
  - fields: [host_cores]
    source: Half of a Grace CPU
