label: NVIDIA RTX PRO 6000 Blackwell Server Edition
timed_as: rtx-pro-6000
capability: "12.0"
multiprocessors: 188
cache: 128 MiB
bandwidth: 1597 GB/s
flops: 468 TFLOPS
tf32: 234 TFLOPS
float8: 936 TFLOPS
int8: 936 TFLOPS
float4: 1871 TFLOPS
float32: 120 TFLOPS
float64: 1.9 TFLOPS
power: 600 W
bus: 64 GB/s
link: 64 GB/s
memory: 94.97 GiB
context: 500 MiB
network: 12.5 GB/s
host_cores: 48
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, tf32, float8, int8, float4, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: Taken to be the A100's
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: Google's g4-standard-48
