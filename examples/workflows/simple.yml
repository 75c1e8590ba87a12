name: torchgate
on:
  pull_request:
  merge_group:
  push: # fills the caches that pull requests read
    branches: ["main"]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write # for the comment
    env:
      PJRT_DEVICE: CPU
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      # torch's CUDA wheels leave no room for pip's cache, and may not fit in /tmp.
      - run: >-
          pip install --no-cache-dir
          torch==2.9.0 torch_xla==2.9.0
        env:
          TMPDIR: ${{ runner.temp }}
      - uses: OWNER/torchgate@COMMIT
        env:
          TMPDIR: ${{ runner.temp }}
