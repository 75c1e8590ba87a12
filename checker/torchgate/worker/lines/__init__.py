"""Stack frames, source text, and which line is charged with a cost."""
