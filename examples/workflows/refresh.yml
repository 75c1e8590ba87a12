# Measures a branch on demand and opens a pull request with the new baselines.
# The job that runs the workloads cannot write, and the job that can write runs none.
# It needs the setting "Allow GitHub Actions to create and approve pull requests". A pull request
# that GITHUB_TOKEN opens starts no checks by itself: close and reopen it, or use an App's token.
name: Refresh baselines
on: workflow_dispatch

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  measure:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: pip install --no-cache-dir torch==2.9.0 torch_xla==2.9.0
      - uses: OWNER/torchgate@COMMIT
        with:
          mode: measure
          platform: CPU

  propose:
    needs: measure
    runs-on: ubuntu-24.04
    permissions:
      actions: read # for the snapshots
      contents: write # for the branch
      pull-requests: write # for the pull request
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: pip install git+https://github.com/OWNER/torchgate@COMMIT
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          torchgate update --from-run "$GITHUB_RUN_ID" --prune --timings
          git add baselines
          git diff --cached --quiet && exit
          git switch --create "baselines-$GITHUB_RUN_ID"
          git -c 'user.name=github-actions[bot]' \
            -c 'user.email=41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Refresh torchgate baselines"
          gh auth setup-git
          git push --set-upstream origin HEAD
          gh pr create --base "$GITHUB_REF_NAME" --title "Refresh torchgate baselines" --body "From run $GITHUB_RUN_ID."
