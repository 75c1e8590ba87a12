"""The pass that finds and counts periodic work, such as logging, evaluating and saving.

After the steady steps, torchgate follows the loop on, line by line, in your code and in libraries
such as transformers and Lightning. A phase is a stretch of lines that ordinary steps do not run.
The loop need not run for its whole period:

1. Each condition such as `step % 500 == 0` is made true once, the shortest period first. Its
   counter is moved only while the condition is evaluated. So a phase is found even if the run is
   too short for it.
2. The loader, or else your inner loop, is ended once, for the work at an epoch's end. Its length
   gives the period. It is ended again for each period such as `epoch % 5 == 0`, if the run has
   epochs left.
3. The loop then runs on, for up to 256 steps. Other work is a phase if it comes at even intervals.
4. A threshold such as `step >= next_eval` or `time.time() - last > 600` is crossed. If the code
   then moves it on, the distance gives the period. Work that comes only once has the run's length
   as its period.
5. Beside a virtual chip, a phase that takes the host long is run again, since a first run also
   fills caches.

Work that comes more often than every 5 steps stays part of the ordinary step. Up to 12 small ops
with no FLOPs or syncs make no phase. If a phase falls among the steady steps, they are narrowed to
a run without one.

`phase_budget`, 60 by default, is about how many seconds one phase may take to count. Running on
gets a twentieth of it, and later stages a quarter. It is spent by counts of ops and FLOPs, so the
same code stops at the same point, unless running on takes a quarter of it by the clock. A phase
that takes more, raises, or reads over 4 GiB from a virtual chip ends the search and is stored as
counted in part. With `phase_budget=0` or `--phase-budget 0`, nothing is looked for and the steady
steps stay as declared.
"""
