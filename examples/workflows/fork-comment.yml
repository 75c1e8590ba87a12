# Posts the result of fork-measure.yml. It checks nothing out and runs none of the PR's code.
name: torchgate comment
on: # zizmor: ignore[dangerous-triggers] the upload is validated and rendered, never executed
  workflow_run:
    workflows: [torchgate]
    types: [completed]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

jobs:
  comment:
    if: github.event.workflow_run.event == 'pull_request' && github.event.workflow_run.conclusion != 'cancelled'
    runs-on: ubuntu-24.04
    permissions:
      actions: read # for the report
      pull-requests: write # for the comment
    steps:
      - uses: OWNER/torchgate@COMMIT
        with:
          mode: comment
