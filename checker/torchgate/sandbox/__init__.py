"""Keeps a workload's writes and messages from leaving it. docs/sandbox.md gives the design.

A worker applies `mounts`, `landlock` and `seccomp` to itself. The rest runs in the checker.
"""
