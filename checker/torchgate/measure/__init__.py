"""Starts workers and gathers their results. Never imports torch."""
