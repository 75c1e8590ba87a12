"""The passes that count, trace and time steps, and the observer that they share.

What makes figures repeat:

- Random numbers: It seeds Python, NumPy and torch. `default_rng()`, `Random()`, `torch.seed()` and
  your own calls of `os.urandom` get fixed entropy, also in forked workers.
- Clocks: A script and its libraries get a `time` that advances with each reading and sleep, and in
  real time while a thread only waits for a deadline. On a virtual chip each step adds its estimated
  time, except for progress bars. It starts on a fixed date, unless the workload has a `network`.
  `datetime` is real.
- Threads: After the main thread uses a queue, an event or a future, and after each step, it waits
  until the others are idle. One that stays busy for 5 seconds is not waited for again, and its ops
  can make figures vary.
- DataLoader workers: The wait for a batch is not counted. Nor is what other threads do on the host
  beside an accelerator.
"""
