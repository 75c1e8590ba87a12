"""Lists the analyses of each device, and completes a result with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torchgate.analysis import gpu_time, host_work, phases, samples
from torchgate.analysis.attention import FUSED_ATTENTION, NON_FLASH_ATTENTION, UNFUSED_ATTENTION
from torchgate.analysis.base import Analysis, Unavailable
from torchgate.analysis.collectives import COLLECTIVES
from torchgate.analysis.cuda_calls import KERNELS, NCCL_CALLS, STALLS
from torchgate.analysis.estimates import with_later_unpriced
from torchgate.analysis.flops import FLOPS, TRACED_FLOPS
from torchgate.analysis.fusion import FUSION
from torchgate.analysis.memory import PEAK_MEMORY, SAVED, gpu_memory
from torchgate.analysis.op_counts import CONSTANTS, OPS, OPTIMIZER_OPS, TRACED_OPS
from torchgate.analysis.sites import with_sites
from torchgate.analysis.tallies import CONVERSIONS, MADE_UP_VALUES, SWITCHES, SYNC_LINES, WARNINGS
from torchgate.analysis.traffic import TRAFFIC
from torchgate.model.phases import CERTAIN_MEMORY
from torchgate.model.snapshot import Result
from torchgate.model.workload import Workload
from torchgate.trace.lines import LineCosts
from torchgate.trace.trace import Segment, Trace

# Among a result's probes, this stands for all that tracing gives.
TRACE = "trace"

_EVERYWHERE = (WARNINGS, SWITCHES, CONVERSIONS, CONSTANTS)
_EAGER = (
    *(OPS, FLOPS, TRAFFIC, FUSION, COLLECTIVES, SAVED, OPTIMIZER_OPS),
    *(FUSED_ATTENTION, UNFUSED_ATTENTION),
)
# These have a later revision there, since its hooks see a few ops that a dispatch mode does not.
_ON_A_VIRTUAL_GPU = {"dispatched_ops": 3, "bytes_moved": 2}


def _revised(analysis: Analysis, revisions: Mapping[str, int]) -> Analysis:
    return replace(analysis, figures={k: revisions.get(k, n) for k, n in analysis.figures.items()})


def analyses_of(workload: Workload) -> tuple[Sequence[Analysis], Sequence[Analysis]]:
    """Those that need no tracing, since a virtual GPU always records, and those that do."""
    everywhere = *_EVERYWHERE, samples.analysis(workload)
    if workload.device == "xla":
        return (), (TRACED_OPS, TRACED_FLOPS, *everywhere)
    if not workload.chip:
        return (), (*_EAGER, PEAK_MEMORY, SYNC_LINES, *everywhere)
    counts = KERNELS, STALLS, NCCL_CALLS, MADE_UP_VALUES, gpu_memory(workload.chip)
    own = (_revised(each, _ON_A_VIRTUAL_GPU) for each in _EAGER)
    return counts, (*own, NON_FLASH_ATTENTION, gpu_time.analysis(workload), *everywhere)


def analysed(result: Result, trace: Trace, workload: Workload) -> Result:
    """`result` holds what the worker's probes measured, and which of them failed."""
    segment, lines = Segment(trace, [trace.steps[n] for n in trace.steady]), LineCosts()
    lines.include(trace.lines)
    always, traced = analyses_of(workload)
    for analysis in (*always, *traced):
        needs = (*analysis.needs, "recorder", *[TRACE] * (analysis in traced))
        if not (cause := next(filter(result.unavailable.__contains__, needs), "")):
            try:
                result = analysis.measure(segment, lines).added_to(result, analysis.figures)
                continue
            except Exception as error:
                reason = str(error) if isinstance(error, Unavailable) else repr(error)
                cause = analysis.name
                result = replace(result, unavailable=result.unavailable | {cause: reason[:300]})
        lost = dict.fromkeys(analysis.figures, cause)
        result = replace(result, unmeasured=result.unmeasured | lost)
    result = with_sites(result, lines, len(segment.steps), trace.sources.__getitem__)
    result = host_work.with_slack(result, segment, workload)
    return with_phases(result, trace, workload)


def with_phases(result: Result, trace: Trace, workload: Workload) -> Result:
    if not ((live := result.phases) and trace.phases):
        return result
    pairs = zip(live.found, trace.phases, strict=False)
    later = zip(live.stages, trace.phases[len(live.found) :], strict=True)
    found = [phases.measured(*each, trace, result, workload) for each in pairs]
    stages = [phases.measured_stage(e, run, trace, result, workload) for e, (run,) in later]
    whole = replace(live, found=tuple(e for e, _ in found), stages=tuple(e for e, _ in stages))
    for events in (events for own in (found, stages) for _, events in own):
        result = with_later_unpriced(result, events, trace.locate)
    needed = max(e.cost.get(CERTAIN_MEMORY, 0) for own in (live.found, live.stages) for e in own)
    fit = result.fit and replace(result.fit, needed=max(result.fit.needed, needed))
    return replace(result, phases=whole, fit=fit)


def so_far(result: Result, trace: Trace, workload: Workload) -> Result:
    """For a run that ended early: the counts of the steady steps that it finished, with lines."""
    segment, lines = (
        Segment(trace, trace.steps[trace.steady.start : trace.steady.stop]),
        LineCosts(),
    )
    if not segment.steps:
        return result
    counts = STALLS if workload.chip and not workload.chip.tpu else SYNC_LINES
    result = counts.measure(segment, lines).added_to(result, {})
    return with_sites(result, lines, len(segment.steps), trace.sources.__getitem__)
