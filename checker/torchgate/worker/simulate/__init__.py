"""Stand-ins for what a CPU runner lacks: the other ranks, and the tensors' data."""
