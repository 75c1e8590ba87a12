"""One file for each way of observing a step. A backend lists those that suit its device."""
