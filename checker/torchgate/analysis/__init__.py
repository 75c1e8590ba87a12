"""Figures, and the lines that hold them, as pure functions of a trace. No torch."""
