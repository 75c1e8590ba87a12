"""Figures, and the lines that hold them, as pure functions of a trace. No torch.

The figures of eager code:

- `flops`: Matmuls, convolutions, attention and RNNs. Those of compiled code come from the graphs
  that Inductor was given. Attention counts masked scores too, but for the blocks that
  `flex_attention` skips on `cpu`. Packed sequences count by their own lengths. Other heavy ops are
  not counted.
- `peak_memory`: Bytes in live tensors, without a kernel's own workspace or an allocator's cache. A
  DTensor counts by its local shard.
- `bytes_moved`: What each op or generated kernel reads and writes. Views move nothing.
- `saved_bytes`: The most that autograd holds for the backward pass.
- `compiled_kernels`, `compiled_bytes`, `external_calls`, `fallback_calls`: Inductor's forward and
  backward as they run. External calls are those that it is meant to leave to a library, such as
  matmuls. Any other is a fallback.
- `unfused_attention`: A batched product that goes through a softmax into another such product.
- `memory_growth`: Bytes of tensors, and 512 for each autograd node, that a step adds to those
  alive.
"""
