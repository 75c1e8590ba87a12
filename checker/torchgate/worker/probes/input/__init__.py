"""Probes that measure the CPU time of the host's own work beside a virtual chip."""
