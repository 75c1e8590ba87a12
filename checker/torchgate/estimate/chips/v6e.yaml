label: TPU v6 lite
bandwidth: 1638 GB/s
flops: 918 TFLOPS
int8_speedup: 2
link: 100 GB/s
network: 100 Gb/s
cores: 1
matrix_width: 256
host_cores: 45
topologies: [1x1, 2x1, 2x2, 2x4, 4x4, 4x8, 8x8, 8x16, 16x16]
smallest_torus: 256
gigahertz: 1.75
memory: 31996 MiB
sources:
  - fields: [bandwidth, flops, int8_speedup, link, cores, matrix_width, host_cores, topologies, smallest_torus]
    source: Google Cloud's page for TPU v6e
  - fields: [gigahertz]
    source: Worked out from its FLOPs and its matrix units
  - fields: [memory]
    source: The size on that page, less 260 MiB that the runtime keeps
  - fields: [network]
    source: Google Cloud's page for TPU v6e, as a pod's rate over its chips
