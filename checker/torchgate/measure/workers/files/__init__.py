"""What a worker sees of the user's files, and what it does with them."""
