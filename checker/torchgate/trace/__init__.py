"""What a worker records of its steps. Plain data, with no torch."""
