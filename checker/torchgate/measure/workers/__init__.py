"""Starts worker processes, and runs a workload's passes in them."""
