"""Runs in the measured Python, with the standard library and torch only.

Each part of `worker` imports only those below it:

- `entry`: Workloads, scripts, `record` and `expect`.
- `passes`: Drives the steps: recording, the search for phases and stages, and timing.
- `backends`: How each device opens and syncs, and which probes it runs.
- `probes`: Read the events in `events.py`. The recorder writes the trace. The others add to it, or
  measure what needs live objects or torch's counters, such as leaks, recompiles and the input's CPU
  time.
- `simulate`: Ranks, `shapes_only`, and the virtual chips' logs and values.
- `process`: The server, the checkout and child processes.
- `lines`: Which of the user's lines is responsible.
- `torch_api`: Every private name of torch, every patch, and the order of dispatch modes. A test
  keeps them out of the rest.
"""
