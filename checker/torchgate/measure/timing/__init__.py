"""Paired timing, its time budget, and instruction counts.

A step is timed in blocks of about 1 ms, with the garbage collector off. On `cpu` and `xla-cpu`, the
process is pinned to one core, and on `cpu` torch uses one thread.

One base process and one head process take turns in ABBA order, for 32 to 512 blocks each. Every
process has its own bias, so each pair is one observation of the log ratio. The estimate is a 15%
trimmed mean with a t interval. A workload fails when the whole interval is above the tolerance.

A noisy pair stops sampling once that has taken as long as starting a new pair. One side's processes
share what they compile, but a step that recompiles is timed compiling.

torchgate looks at the interval after 5, 8, 12, 18, 27, 40 and 60 pairs, and stops when it is clear.
A 1% risk of a false alarm is split over all looks and workloads. After five pairs, `--budget`
limits the sampling, and start-ups may take ten times as long.

With two Pythons, both start anew for each pair, up to 18 times. On a TPU, whole processes
alternate, since only one can hold the chips. `--pairing alternate` does that on any device.

The base excuses a stored time if the change does not provably add 0.5%, and an instruction count if
it adds at most 0.2% outside the memory allocators.

Stored timings:

A busy machine only adds time, so torchgate compares 5th percentiles, although it prints medians. It
also measures the machine: how long the process waits for a core, and how fast a fixed loop of
Python runs. A step fails only if it is too slow both as measured and relative to that loop, and at
least five samples were taken while the machine was as quiet as for the baseline. It is called
faster only if it was so in every process, and the baseline was timed on a quiet machine.

A step that looks slow is measured again, in up to 18 processes. On another machine class, the
timing is not compared, and `update` adds an entry for that machine.
"""
