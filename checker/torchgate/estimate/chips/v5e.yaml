label: TPU v5 lite
bandwidth: 819 GB/s
flops: 197 TFLOPS
int8_speedup: 2
link: 50 GB/s
network: 25 Gb/s
cores: 1
matrix_width: 128
host_cores: 28
topologies: [1x1, 2x1, 2x2, 2x4, 4x4, 4x8, 8x8, 8x16, 16x16]
smallest_torus: 256
gigahertz: 1.5
memory: 16126 MiB
sources:
  - fields: [bandwidth, flops, int8_speedup, link, cores, matrix_width, host_cores, topologies, smallest_torus]
    source: Google Cloud's page for TPU v5e
  - fields: [gigahertz]
    source: Worked out from its FLOPs and its matrix units
  - fields: [memory]
    source: The size on that page, less 258 MiB that the runtime keeps
  - fields: [network]
    source: Google Cloud's page for TPU v6e, as a pod's rate over its chips
