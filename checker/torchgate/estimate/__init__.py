"""What is known of chips without running on one. Pure, and the standard library only."""
