"""Reads the project's repository and source files, without running them."""
