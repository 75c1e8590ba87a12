"""Probes that read what torch asked of a virtual GPU."""
