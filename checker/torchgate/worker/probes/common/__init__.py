"""Probes for every device."""
