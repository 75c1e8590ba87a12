# The label of the TPU runner in examples/workflows/matrix.yml.
self-hosted-runner:
  labels: [tpu]
