"""Proves which hunks of a change cause a regression, by undoing them and measuring again."""
