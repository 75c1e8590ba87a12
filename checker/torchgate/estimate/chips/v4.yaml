label: TPU v4
bandwidth: 1200 GB/s
flops: 275 TFLOPS
int8_speedup: 1
link: 50 GB/s
network: 50 Gb/s
cores: 2
matrix_width: 128
host_cores: 60
topologies: [1x1x1, 2x1x1, 2x2x1, 2x2x2, 2x2x4, 2x4x4, 4x4x4, 4x4x8, 4x4x12, 4x8x8]
smallest_torus: 64
gigahertz: 1.05
memory: 31485 MiB
sources:
  - fields: [bandwidth, flops, int8_speedup, link, cores, matrix_width, host_cores, topologies, smallest_torus]
    source: Google Cloud's page for TPU v4
  - fields: [gigahertz]
    source: Worked out from its FLOPs and its matrix units
  - fields: [memory]
    source: The size on that page, less 1283 MiB that the runtime keeps
  - fields: [network]
    source: Taken to be v5p's
