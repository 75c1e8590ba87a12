"""Frozen data and the tables that give it meaning. No I/O, and the standard library only."""
