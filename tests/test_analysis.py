"""Figures are functions of a trace, which needs no torch and no process."""

import io
import pickle
from array import array
from dataclasses import replace

import pytest

from torchgate.analysis import gpu_time
from torchgate.analysis.attention import UNFUSED_ATTENTION
from torchgate.analysis.base import Unavailable
from torchgate.analysis.cuda_calls import KERNELS, STALLS
from torchgate.analysis.flops import FLOPS
from torchgate.analysis.fusion import FUSION
from torchgate.analysis.memory import PEAK_MEMORY, gpu_memory
from torchgate.analysis.op_counts import CONSTANTS, OPS
from torchgate.analysis.results import analysed
from torchgate.analysis.traffic import TRAFFIC
from torchgate.estimate import timeline
from torchgate.formats import chips
from torchgate.model.snapshot import Location, Result
from torchgate.model.workload import Workload
from torchgate.trace import files
from torchgate.trace.calls import Call, Tensor
from torchgate.trace.entries import Allocation, CompiledCall, CudaCall, Direct, Op, Origin
from torchgate.trace.lines import LineCosts
from torchgate.trace.trace import Segment, Source, Trace
from torchgate.virtual.cuda.records import Kind

SIDE = 8192
X = Tensor("bf16", 2, "cuda", (SIDE, SIDE), (SIDE, 1), SIDE**2, 2 * SIDE**2)
MM = Call("aten::mm", (X, X), {"self": X, "mat2": X}, (X, X), (X,), (X,), flops=2 * SIDE**3)
VIEW = Call("aten::t", (X,), {"self": X}, (X,), (X,), (X,), is_view=True, does_work=False)
FIRST, SECOND = ((("train.py", line, "step"),) for line in (1, 2))


def traced(*steps, earlier=()):
    numbers = {}
    order = [numbers.setdefault(each, len(numbers)) for part in (earlier, *steps) for each in part]
    trace, start = Trace("cuda", list(numbers), array("I", order)), len(earlier)
    for step in steps:
        trace.steps.append(range(start, start := start + len(step)))
    trace.steady = range(len(steps))
    trace.sources = {frame: Source(Location(*frame), {}) for (frame,) in (FIRST, SECOND)}
    return trace


def cuda(kind, size=0, detail=0, stream=0, graph=0):
    return CudaCall(int(kind), graph, stream, size, detail, "cudaStreamCall")


def matmul(stack, graph=0, stream=0, **fields):
    launch = CudaCall(int(Kind.KERNEL), graph, stream, 0, 0, "cublasGemmEx")
    return Op(MM, stack, graph=graph, cuda=(launch,), ages=(8, 8), **fields)


def measure(analysis, trace):
    lines = LineCosts()
    found = analysis.measure(Segment(trace, trace.steps), lines)
    return found, {stack: dict(share.figures) for stack, share in lines.shares.items()}


def events(trace, chip="h100"):
    return gpu_time.steps_of(Segment(trace, trace.steps), chips.listed()[chip], {})


def seconds(trace):
    return timeline.estimate(events(trace)).figures["step_time"]


def test_figures_are_averages_over_the_steps_and_lines_have_their_shares():
    step = [matmul(FIRST), Op(VIEW, FIRST), matmul(SECOND)]
    trace = traced(step, [*step, matmul(SECOND), matmul(SECOND)])
    found, lines = measure(FLOPS, trace)
    assert found.cost == {"flops": 3 * MM.flops, "flops.bf16": 3 * MM.flops}
    assert lines == {FIRST: {"flops.bf16": 2 * MM.flops}, SECOND: {"flops.bf16": 4 * MM.flops}}
    assert measure(OPS, trace)[0].cost == {"dispatched_ops": 4, "compiled_ops": 0}
    assert measure(TRAFFIC, trace)[0].cost == {"bytes_moved": 3 * 3 * X.size}


def test_a_replay_has_the_work_and_the_line_of_what_its_graph_captured():
    replay = Direct(SECOND, (cuda(Kind.REPLAY, detail=7),))
    trace = traced([replay, replay], earlier=[matmul(FIRST, 7), matmul(FIRST, 8)])
    assert measure(FLOPS, trace)[1] == {FIRST: {"flops.bf16": 2 * MM.flops}}
    assert measure(OPS, trace)[0].cost["dispatched_ops"] == 0
    assert measure(KERNELS, trace)[0].cost == {"kernels": 2, "replayed_kernels": 2}
    assert seconds(trace) == pytest.approx(seconds(traced([matmul(FIRST)] * 2)))


def test_compiled_code_has_its_graphs_flops_and_its_kernels_bytes():
    given = (Op(MM, SECOND, compiled=True),) * 2
    compiled = CompiledCall(FIRST, ((101, (FIRST, SECOND)),), given)
    trace = traced([compiled, matmul(FIRST, compiled=True, in_generated_code=True)])
    found, lines = measure(FUSION, trace)
    cost = found.cost
    assert (cost["compiled_kernels"], cost["external_calls"], cost["fallback_calls"]) == (1, 1, 0)
    assert cost["compiled_bytes"] == measure(TRAFFIC, trace)[0].cost["bytes_moved"]
    assert cost["compiled_bytes"] == 101 + 3 * X.size
    assert lines[SECOND] == {"compiled_kernels": 1, "compiled_bytes": 51}
    assert measure(FLOPS, trace)[1] == {SECOND: {"flops.bf16": 2 * MM.flops}}
    assert measure(OPS, trace)[0].cost == {"dispatched_ops": 0, "compiled_ops": 2}


def test_the_peak_is_that_of_the_steps_and_the_fit_includes_the_set_up():
    set_up = [Allocation(FIRST, 900), Allocation(FIRST, -800), Allocation((), 2048, True)]
    step = [Allocation(SECOND, 30), Allocation(SECOND, 20), Allocation(SECOND, -50)]
    found, lines = measure(PEAK_MEMORY, trace := traced(step, step, earlier=set_up))
    assert found.cost == {"peak_memory": 150}
    assert lines == {FIRST: {"peak_memory": 100}, SECOND: {"peak_memory": 50}}
    found = measure(gpu_memory(chips.find("h100", {})), trace)[0]
    assert (found.cost["reserved_memory"], found.fit.needed) == (2048, 900)
    assert [at.line for at in found.fit.largest] == [1]


def test_the_wait_that_ends_a_copy_is_part_of_it():
    upload = Op(MM, FIRST, cuda=(cuda(Kind.UPLOAD, 64), cuda(Kind.SYNC)))
    read = Op(MM, SECOND, cuda=(cuda(Kind.DOWNLOAD, 4), cuda(Kind.SYNC)))
    wait = Direct(SECOND, (cuda(Kind.SYNC),))
    counts = measure(STALLS, traced([upload, read], [wait, wait]))[0].steady.counts
    assert (counts["host_syncs"], counts["blocking_copies"]) == ((1, 2), (1, 0))
    assert (counts["bytes_to_device"], counts["bytes_from_device"]) == ((64, 0), (4, 0))


def test_attention_is_followed_from_product_to_product():
    def op(name, stack, *origins):
        return Op(replace(MM, name=f"aten::{name}"), stack, origins=origins)

    scores, weights = Origin("aten::bmm", FIRST), Origin("aten::_softmax", SECOND)
    step = [op("bmm", FIRST), op("_softmax", SECOND, scores), op("bmm", SECOND, weights, None)]
    assert measure(UNFUSED_ATTENTION, traced(step))[1] == {SECOND: {"unfused_attention": 1}}
    assert measure(UNFUSED_ATTENTION, traced(step[1:]))[1] == {}


def test_an_op_is_constant_if_the_step_before_had_its_recipe():
    steps = ([matmul(FIRST, recipe=5), matmul(SECOND, recipe=n)] for n in (1, 2, 3))
    assert measure(CONSTANTS, traced(*steps))[1] == {FIRST: {"constant_ops": 2}}


def test_equal_steps_are_priced_once_and_may_wait_for_the_step_before():
    wait = Direct(FIRST, (cuda(Kind.WAIT, detail=1),))
    record = Direct(SECOND, (cuda(Kind.EVENT, stream=9),))
    step = [wait, matmul(FIRST, recipe=1), matmul(SECOND, stream=9), record]
    trace = traced(step, [step[0], matmul(FIRST, recipe=2), *step[2:]])
    (priced,) = events(trace)
    assert [each.marker for each in priced if not each.cost.name] == [1, 1]
    assert len(events(traced(step, step[1:]))) == 2


def stored(*traces):
    file = io.BytesIO()
    writer = files.Writer(file)
    for each in traces:
        writer.write(each)
    return file.getvalue()


def test_a_stored_trace_is_priced_for_any_chip():
    trace = files.read(io.BytesIO(stored(traced([matmul(FIRST)] * 4))))
    for name in ("h100", "a100", "l4"):
        workload = Workload("a", "a.py", 1, "cuda", virtual=name, chip=chips.listed()[name])
        result = analysed(Result("a", "cuda-virtual"), trace, workload)
        assert 1 < result.cost["step_time"] / (4 * MM.flops / chips.listed()[name].flops) < 3
        assert [site.at.line for site in result.sites] == [1] and not result.unavailable


def test_a_file_that_was_cut_short_gives_its_whole_steps():
    step = [matmul(FIRST)]
    data = stored(traced(step), traced(step, [matmul(SECOND)]))
    assert [len(files.read(io.BytesIO(each)).steps) for each in (data, data[:-9], b"")] == [2, 1, 0]


def test_reading_a_trace_calls_nothing_else():
    with pytest.raises(ValueError, match=r"cannot hold builtins\.print"):
        files.read(io.BytesIO(pickle.dumps(print)))


def test_a_formula_that_failed_gives_no_flops_and_leaves_the_other_figures():
    trace = replace(traced([matmul(FIRST)]), formula_error="IndexError: no such dimension")
    with pytest.raises(Unavailable):
        seconds(trace)
    result = analysed(Result("a", "cuda"), trace, Workload("a", "a.py", 1, "cuda"))
    assert result.unavailable == {"flops": trace.formula_error}
    assert (result.unmeasured, result.cost["dispatched_ops"]) == ({"flops": "flops"}, 1)
