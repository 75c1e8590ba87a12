"""`virtual=`: what Python adds to the stand-in for CUDA, which is in `virtual/cuda/`."""
