"""The virtual TPU: a PJRT plugin that executes nothing, and the compiler process behind it."""
