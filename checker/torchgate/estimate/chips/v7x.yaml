label: TPU7x
bandwidth: 3690 GB/s
flops: 1153.5 TFLOPS
int8_speedup: 2
link: 50 GB/s
network: 50 Gb/s
cores: 1
matrix_width: 256
host_cores: 28
topologies: [1x1x1, 2x1x1, 2x2x1, 4x2x1, 4x2x2, 4x2x4, 4x4x4, 8x4x4, 8x4x8, 8x8x8]
smallest_torus: 128
gigahertz: 2.2
memory: 98044 MiB
sources:
  - fields: [bandwidth, flops, int8_speedup, link, cores, matrix_width, host_cores, topologies, smallest_torus]
    source: Google Cloud's page for TPU v7x. A device is one of a chip's two chiplets, and has half of its figures
  - fields: [gigahertz]
    source: Worked out from its FLOPs and its matrix units
  - fields: [memory]
    source: The size on that page, less 260 MiB that the runtime keeps on a v6e
  - fields: [network]
    source: Google Cloud's page for TPU v7x, halved for a chiplet
