"""Keeps a workload's writes and messages from leaving it. docs/sandbox.md gives the design.

A worker applies `mounts`, `landlock` and `seccomp` to itself. The rest runs in the checker.

- Mount or user namespaces: Overlays. System folders and the Python environment are read-only.
- Neither, as in a container or on GitHub's runners: A tree of copies and links. The workload runs
  in its copy of the project, and `TMPDIR` leads to its copy of the temporary folder. torchgate
  redirects each system call on any other changed path, and Landlock (Linux 6.2) guards the
  originals.
"""
