version: 1
chips:
  h100-96: {like: h100, memory: 95 GiB, bandwidth: 2.4 TB/s, network: 50 GB/s}
tolerances:
  negligible_cost: 0.5%
