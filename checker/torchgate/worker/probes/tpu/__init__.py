"""Probes for a virtual TPU, which read its plugin's log.

- `collectives`, `collective_bytes`: By kind, with each pass of a loop. An all-reduce of which a
  chip keeps only its slice is a reduce-scatter. The TPU's compiler may combine small ones.
- `replicated_bytes`: Arguments that every chip of an SPMD program holds whole.
- `device_memory`: Live buffers, and the peak of the program's temporaries in the best of three
  orders. Arrays are padded to tiles of 8 × 128, along the two axes that waste least.
- `device_time`: Instructions are fused into kernels, and each takes the longer of its arithmetic
  and its memory traffic. It is part of the estimate.

A matmul pays for whole tiles of the matrix unit, and for three or six passes at a higher precision.
64-bit integers and optimization barriers cost what they do on a chip. A Pallas kernel is priced
from its body and its grid, or else by its `cost_estimate`. Its matmuls and its other work do not
overlap. A branch that data decides counts as taken, except where splash attention's mask skips a
block.
"""
