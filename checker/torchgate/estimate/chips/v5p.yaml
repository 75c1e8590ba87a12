label: TPU v5
bandwidth: 2765 GB/s
flops: 459 TFLOPS
int8_speedup: 2
link: 100 GB/s
network: 50 Gb/s
cores: 2
matrix_width: 128
host_cores: 52
topologies: [1x1x1, 2x1x1, 2x2x1, 2x2x2, 2x2x4, 2x4x4, 4x4x4, 4x4x8, 4x4x12, 4x8x8]
smallest_torus: 64
gigahertz: 1.75
memory: 97017 MiB
sources:
  - fields: [bandwidth, flops, int8_speedup, link, cores, matrix_width, host_cores, topologies, smallest_torus]
    source: Google Cloud's page for TPU v5p
  - fields: [gigahertz]
    source: Worked out from its FLOPs and its matrix units
  - fields: [memory]
    source: The size on that page, less 263 MiB that the runtime keeps
  - fields: [network]
    source: Google Cloud's page for TPU v5p
