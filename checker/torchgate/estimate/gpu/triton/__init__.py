"""Counts the work of a Triton kernel from its IR, its grid and its arguments."""
