"""Probes for devices that collect ops into graphs and compile them."""
