label: Tesla T4
timed_as: t4
capability: "7.5"
multiprocessors: 40
cache: 4 MiB
bandwidth: 320 GB/s
flops: 65 TFLOPS
int8: 130 TFLOPS
float32: 8.1 TFLOPS
float64: 0.25 TFLOPS
power: 70 W
bus: 16 GB/s
link: 16 GB/s
memory: 14.75 GiB
context: 100 MiB
network: 12.5 GB/s
host_cores: 4
sources:
  - fields: [capability, multiprocessors, cache, bandwidth, flops, int8, float32, float64, power, bus, link]
    source: NVIDIA's data sheet, without sparsity
  - fields: [memory]
    source: torch's total in public out-of-memory messages
  - fields: [context]
    source: In use beyond torch's reserve, in a public out-of-memory message
  - fields: [network]
    source: Taken to be 100 Gb/s
  - fields: [host_cores]
    source: AWS's g4dn.xlarge
