"""The worker as a process: how it starts, answers, ends, and which files it sees."""
