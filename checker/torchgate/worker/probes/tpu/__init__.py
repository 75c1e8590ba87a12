"""Probes for a virtual TPU, which read its plugin's log."""
