"""Runs in the measured Python, with the standard library and torch only."""
