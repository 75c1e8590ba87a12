"""Paired timing, its time budget, and instruction counts."""
