name: torchgate
description: Stop performance regressions in PyTorch and PyTorch/XLA code at the pull request.
branding:
  icon: activity
  color: orange

inputs:
  mode:
    description: >-
      check (measure, judge and comment), measure (one job of a matrix), report (merge the
      matrix's snapshots, judge and comment) or comment (under workflow_run, for forks).
    default: check
  python:
    description: The Python that has torch, 3.10 or later. By default, the one on PATH.
    default: ""
  working-directory:
    description: The project root.
    default: "."
  paths:
    description: Workload files or folders, separated by spaces, instead of workloads/.
    default: ""
  select:
    description: Workload names or globs, separated by spaces, as for -k.
    default: ""
  device:
    description: Only workloads on these devices, such as cpu or xla.
    default: ""
  platform:
    description: The XLA platform that must be present, such as TPU.
    default: ""
  cache:
    description: Whether to keep the checker's wheels and a virtual chip's compiled code in GitHub's cache.
    default: "true"
  virtual:
    description: Measure each workload of its device on this virtual chip, such as h100 or v6e-16.
    default: ""
  variant:
    description: A name that keeps this setup's baselines apart.
    default: ""
  shard:
    description: Measure part I of N, written I/N.
    default: ""
  against:
    description: The commit to pair with. auto is the event's real base, and none turns pairing off.
    default: auto
  against-python:
    description: A Python with another torch build to pair with.
    default: ""
  base-setup:
    description: A command that builds the base's worktree.
    default: ""
  blame:
    description: Whether to prove which hunks cause each regression, by undoing them.
    default: "false"
  pairing:
    description: auto, interleave or alternate.
    default: auto
  budget:
    description: The most seconds to spend on each workload's timing.
    default: ""
  jobs:
    description: How many workloads to count and trace at once. By default, as cores and memory allow.
    default: ""
  baselines:
    description: The baselines' folder.
    default: baselines
  policy:
    description: The policy file, if it is not torchgate.yml.
    default: ""
  snapshots:
    description: In report mode, a folder of snapshots to judge instead of this run's artifacts.
    default: ""
  id:
    description: Names one gate. Each id has its own comment and artifacts.
    default: ""
  comment:
    description: auto (a clean pull request gets none), always or never.
    default: auto
  upload:
    description: Whether to upload the snapshot and the reports as artifacts.
    default: "true"
  fail:
    description: Whether a regression or an error fails the job.
    default: "true"
  github-token:
    description: For fetching the base and commenting. Workloads never see it.
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, fail or error.
    value: ${{ steps.judge.outputs.verdict || steps.measure.outputs.verdict }}
  regressions:
    description: The number of findings that fail the check.
    value: ${{ steps.judge.outputs.regressions || steps.measure.outputs.regressions }}
  report:
    description: The path of the JSON report.
    value: ${{ steps.judge.outputs.report || steps.measure.outputs.report }}
  html:
    description: The path of the HTML report.
    value: ${{ steps.judge.outputs.html }}
  snapshot:
    description: The path of the snapshot.
    value: ${{ steps.measure.outputs.snapshot }}

# `python -I` keeps the project's files and PYTHONPATH out of the checker, which holds the token.
runs:
  using: composite
  steps:
    - name: Find Python
      id: locate
      shell: bash
      working-directory: ${{ inputs.mode == 'comment' && '.' || inputs.working-directory }}
      env:
        TORCHGATE_PYTHON: ${{ inputs.python }}
      run: |
        python="${TORCHGATE_PYTHON:-$(command -v python || command -v python3)}"
        "$python" -I "$GITHUB_ACTION_PATH/checker/torchgate/github/install.py" locate

    # A cache is unpacked wherever its archive says, so the privileged comment job takes none.
    - name: Restore the wheels
      id: wheels
      if: inputs.cache == 'true' && inputs.mode != 'comment'
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.locate.outputs.wheels }}
        key: ${{ steps.locate.outputs.key }}

    - name: Install torchgate
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.locate.outputs.python }}
      run: '"$PYTHON" -I "$GITHUB_ACTION_PATH/checker/torchgate/github/install.py" install'

    - name: Save the wheels
      if: >-
        inputs.cache == 'true' && inputs.mode != 'comment' &&
        steps.install.outputs.downloaded == 'true' && steps.wheels.outputs.cache-hit != 'true'
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.locate.outputs.wheels }}
        key: ${{ steps.locate.outputs.key }}

    - name: Find the base
      id: prepare
      shell: bash
      working-directory: ${{ inputs.mode == 'comment' && '.' || inputs.working-directory }}
      env:
        CHECKER: ${{ steps.install.outputs.checker }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        TORCHGATE_MODE: ${{ inputs.mode }}
        TORCHGATE_ID: ${{ inputs.id }}
        TORCHGATE_DEVICE: ${{ inputs.device }}
        TORCHGATE_PLATFORM: ${{ inputs.platform }}
        TORCHGATE_VIRTUAL: ${{ inputs.virtual }}
        TORCHGATE_VARIANT: ${{ inputs.variant }}
        TORCHGATE_SHARD: ${{ inputs.shard }}
        TORCHGATE_PATHS: ${{ inputs.paths }}
        TORCHGATE_SELECT: ${{ inputs.select }}
        TORCHGATE_AGAINST: ${{ inputs.against }}
        TORCHGATE_AGAINST_PYTHON: ${{ inputs.against-python }}
        TORCHGATE_BASELINES: ${{ inputs.baselines }}
        TORCHGATE_PAIRING: ${{ inputs.pairing }}
        TORCHGATE_BLAME: ${{ inputs.blame }}
        TORCHGATE_COMMENT: ${{ inputs.comment }}
        TORCHGATE_UPLOAD: ${{ inputs.upload }}
        TORCHGATE_FAIL: ${{ inputs.fail }}
        TORCHGATE_JOB_INDEX: ${{ strategy.job-index }}
        TORCHGATE_JOB_TOTAL: ${{ strategy.job-total }}
      run: '"$CHECKER" -I -m torchgate action prepare'

    - name: Restore the compiled code and the results
      if: inputs.cache == 'true' && (inputs.mode == 'check' || inputs.mode == 'measure')
      continue-on-error: true
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          ${{ steps.prepare.outputs.cache }}/*
          !${{ steps.prepare.outputs.cache }}/downloads
        key: torchgate-compiled-${{ steps.prepare.outputs.id }}-${{ strategy.job-index }}-${{ github.sha }}
        restore-keys: torchgate-compiled-${{ steps.prepare.outputs.id }}-${{ strategy.job-index }}-

    - name: Measure
      id: measure
      if: inputs.mode == 'check' || inputs.mode == 'measure'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CHECKER: ${{ steps.install.outputs.checker }}
        TORCHGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
        TORCHGATE_BASE: ${{ steps.prepare.outputs.base }}
        TORCHGATE_MODE: ${{ inputs.mode }}
        TORCHGATE_PYTHON: ${{ inputs.python }}
        TORCHGATE_PATHS: ${{ inputs.paths }}
        TORCHGATE_SELECT: ${{ inputs.select }}
        TORCHGATE_DEVICE: ${{ inputs.device }}
        TORCHGATE_PLATFORM: ${{ inputs.platform }}
        TORCHGATE_VIRTUAL: ${{ inputs.virtual }}
        TORCHGATE_VARIANT: ${{ inputs.variant }}
        TORCHGATE_SHARD: ${{ inputs.shard }}
        TORCHGATE_AGAINST: ${{ inputs.against }}
        TORCHGATE_AGAINST_PYTHON: ${{ inputs.against-python }}
        TORCHGATE_BASE_SETUP: ${{ inputs.base-setup }}
        TORCHGATE_PAIRING: ${{ inputs.pairing }}
        TORCHGATE_BLAME: ${{ inputs.blame }}
        TORCHGATE_BUDGET: ${{ inputs.budget }}
        TORCHGATE_JOBS: ${{ inputs.jobs }}
        TORCHGATE_BASELINES: ${{ inputs.baselines }}
        TORCHGATE_POLICY: ${{ inputs.policy }}
      run: |
        unset GITHUB_TOKEN GH_TOKEN INPUT_GITHUB_TOKEN
        exec "$CHECKER" -I -m torchgate action measure

    - name: Save the compiled code and the results
      if: inputs.cache == 'true' && steps.measure.outputs.snapshot != ''
      continue-on-error: true
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          ${{ steps.prepare.outputs.cache }}/*
          !${{ steps.prepare.outputs.cache }}/downloads
        key: torchgate-compiled-${{ steps.prepare.outputs.id }}-${{ strategy.job-index }}-${{ github.sha }}

    - name: Upload the snapshot
      if: inputs.upload == 'true' && steps.measure.outputs.snapshot != ''
      # A matrix's report job notices a lost snapshot. A single job's verdict does not need it.
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: ${{ steps.prepare.outputs.snapshots }}${{ steps.prepare.outputs.job }}
        path: ${{ steps.measure.outputs.snapshot }}
        overwrite: true

    - name: Download the snapshots
      if: inputs.mode == 'report' && inputs.snapshots == ''
      continue-on-error: true
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ steps.prepare.outputs.snapshots }}*
        path: ${{ steps.prepare.outputs.folder }}/snapshots

    - name: Judge
      id: judge
      if: inputs.mode == 'report' || (inputs.mode == 'check' && steps.measure.outputs.snapshot != '')
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        CHECKER: ${{ steps.install.outputs.checker }}
        # A partial clone would ask for each old baseline that it lacks, without the token.
        GIT_ALLOW_PROTOCOL: none
        TORCHGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
        TORCHGATE_BASE: ${{ steps.prepare.outputs.base }}
        TORCHGATE_ID: ${{ steps.prepare.outputs.id }}
        TORCHGATE_MODE: ${{ inputs.mode }}
        TORCHGATE_SNAPSHOTS: ${{ inputs.snapshots }}
        TORCHGATE_PATHS: ${{ inputs.paths }}
        TORCHGATE_PLATFORM: ${{ inputs.platform }}
        TORCHGATE_VIRTUAL: ${{ inputs.virtual }}
        TORCHGATE_VARIANT: ${{ inputs.variant }}
        TORCHGATE_SHARD: ${{ inputs.shard }}
        TORCHGATE_AGAINST: ${{ inputs.against }}
        TORCHGATE_BASELINES: ${{ inputs.baselines }}
        TORCHGATE_POLICY: ${{ inputs.policy }}
        TORCHGATE_UPLOAD: ${{ inputs.upload }}
        TORCHGATE_DEVICE: ${{ inputs.device }}
        TORCHGATE_AGAINST_PYTHON: ${{ inputs.against-python }}
        TORCHGATE_BASE_SETUP: ${{ inputs.base-setup }}
        TORCHGATE_PAIRING: ${{ inputs.pairing }}
        TORCHGATE_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: '"$CHECKER" -I -m torchgate action judge'

    - name: Upload the reports
      if: inputs.upload == 'true' && (inputs.mode == 'check' || inputs.mode == 'report')
      continue-on-error: true
      uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
      with:
        name: torchgate-report-${{ steps.prepare.outputs.id }}
        path: ${{ steps.prepare.outputs.folder }}/report
        overwrite: true

    - name: Comment
      if: inputs.mode != 'measure' && inputs.comment != 'never'
      continue-on-error: true
      shell: bash
      env:
        CHECKER: ${{ steps.install.outputs.checker }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
        TORCHGATE_FOLDER: ${{ steps.prepare.outputs.folder }}
        TORCHGATE_ID: ${{ steps.prepare.outputs.id }}
        TORCHGATE_MODE: ${{ inputs.mode }}
        TORCHGATE_COMMENT: ${{ inputs.comment }}
        TORCHGATE_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        TORCHGATE_BASELINES: ${{ inputs.baselines }}
        TORCHGATE_POLICY: ${{ inputs.policy }}
      run: '"$CHECKER" -I -m torchgate action comment'

    - name: Give the verdict
      if: inputs.mode != 'comment' && inputs.fail == 'true'
      shell: bash
      env:
        EXIT_CODE: ${{ steps.judge.outputs.exit-code || steps.measure.outputs.exit-code }}
      run: exit "${EXIT_CODE:-3}"
