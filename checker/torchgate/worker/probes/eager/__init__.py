"""Probes for devices that run each op as it is called, such as cpu and cuda."""
