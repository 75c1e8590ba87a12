"""Reads and writes the files: snapshots, baselines, policies, reports and other tools' output."""
