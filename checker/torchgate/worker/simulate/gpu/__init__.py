"""`virtual=`: what Python adds to the stand-in for CUDA, which is in `virtual/cuda/`.

Workspaces are estimates. A convolution takes a copy of each operand that is not channels-last, if
there is room. An FFT takes one copy of its batch, and an RNN its gates. cuSOLVER and cuSPARSE take
none, and nor does managed memory, as of a paged optimizer. Your CUDA events time their share of the
estimated step. Triton's autotuner gets each choice's estimate. Inductor's takes its first choice,
and pads no matmul.

Triton makes no machine code here. It goes as far as a kernel's shared memory, which decides whether
it can be launched, so an error that only `ptxas` would find is not seen.

Inductor's code for each graph is kept in the cache, so only an edited graph is compiled again.
Dynamo and AOTAutograd always trace anew, and so their counts do not depend on the cache.
"""
