"""One file for each way of observing a step."""
