"""What kernels, copies and collectives take on a GPU."""
