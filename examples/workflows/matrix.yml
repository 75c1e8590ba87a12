# Two CPU shards and a TPU, with one verdict and one comment. Make `report` the required check,
# and list required_targets: [xla-cpu, xla-tpu] in torchgate.yml, so that a lost job is an error.
name: torchgate
on:
  pull_request:
  merge_group:

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  measure:
    # A fork's code could take over a self-hosted runner. Only those who can write fill the queue.
    if: github.event_name == 'merge_group' || github.event.pull_request.head.repo.id == github.event.repository.id
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: CPU, shard: 1/2, xla: torch_xla }
          - { runner: ubuntu-24.04, platform: CPU, shard: 2/2, xla: torch_xla }
          - { runner: tpu, platform: TPU, device: xla, xla: "torch_xla[tpu]" }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: pip install --no-cache-dir torch==2.9.0 "$XLA==2.9.0"
        env:
          XLA: ${{ matrix.xla }}
      - uses: OWNER/torchgate@COMMIT
        with:
          mode: measure
          platform: ${{ matrix.platform }}
          device: ${{ matrix.device }}
          shard: ${{ matrix.shard }}

  report:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: OWNER/torchgate@COMMIT
        with:
          mode: report
