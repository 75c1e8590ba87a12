"""The other side of a comparison: another commit, or another Python."""
