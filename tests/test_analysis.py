"""Figures are functions of a trace, which needs no torch and no process."""

import pickle

import pytest

from torchgate.analysis import gpu_time
from torchgate.analysis.flops import FLOPS
from torchgate.analysis.fusion import FUSION
from torchgate.analysis.op_counts import OPS
from torchgate.analysis.traffic import TRAFFIC
from torchgate.estimate import timeline
from torchgate.estimate.chips import CHIPS
from torchgate.trace.calls import Call, Tensor
from torchgate.trace.entries import CompiledCall, CudaCall, Direct, Op, Trace
from torchgate.virtual.cuda.records import Kind
from torchgate.worker.lines.line_costs import LineCosts

SIDE = 8192
X = Tensor("bf16", 2, "cuda", (SIDE, SIDE), (SIDE, 1), SIDE**2, 2 * SIDE**2)
MM = Call("aten::mm", (X, X), {"self": X, "mat2": X}, (X, X), (X,), (X,), flops=2 * SIDE**3)
VIEW = Call("aten::t", (X,), {"self": X}, (X,), (X,), (X,), is_view=True, does_work=False)
FIRST, SECOND = ((("train.py", line, "step"),) for line in (1, 2))


def matmul(stack, graph=0, **fields):
    launch = CudaCall(Kind.KERNEL, graph, 0, 0, 0, "cublasGemmEx")
    return Op(MM, stack, graph=graph, cuda=(launch,), ages=(8, 8), **fields)


def measure(analysis, trace):
    lines = LineCosts()
    cost = analysis.measure(trace, lines).cost
    return cost, {stack: dict(entry.figures) for stack, entry in lines.entries.items()}


def seconds(trace, chip):
    return timeline.estimate(gpu_time.steps_of(trace, CHIPS[chip], 1)).figures["step_time"]


def test_figures_are_averages_over_the_steps_and_lines_have_their_shares():
    step = [matmul(FIRST), Op(VIEW, FIRST), matmul(SECOND)]
    trace = Trace("cuda", [step, [*step, matmul(SECOND), matmul(SECOND)]])
    cost, lines = measure(FLOPS, trace)
    assert cost == {"flops": 3 * MM.flops, "flops.bf16": 3 * MM.flops}
    assert lines == {FIRST: {"flops.bf16": 2 * MM.flops}, SECOND: {"flops.bf16": 4 * MM.flops}}
    assert measure(OPS, trace)[0] == {"dispatched_ops": 4, "compiled_ops": 0}
    assert measure(TRAFFIC, trace)[0] == {"bytes_moved": 3 * 3 * X.size}


def test_a_replay_has_the_work_and_the_line_of_what_its_graph_captured():
    replay = Direct(SECOND, (CudaCall(Kind.REPLAY, 0, 0, 0, 7, "cudaGraphLaunch"),))
    trace = Trace("cuda", [[replay, replay]], earlier=[matmul(FIRST, 7), matmul(FIRST, 8)])
    assert measure(FLOPS, trace)[1] == {FIRST: {"flops.bf16": 2 * MM.flops}}
    assert measure(OPS, trace)[0]["dispatched_ops"] == 0
    eager = Trace("cuda", [[matmul(FIRST)] * 2])
    assert seconds(trace, "h100") == pytest.approx(seconds(eager, "h100"))


def test_a_generated_kernels_bytes_are_shared_among_its_lines():
    compiled = CompiledCall(FIRST, ((101, (FIRST, SECOND)),))
    trace = Trace("cuda", [[compiled, matmul(FIRST, in_generated_code=True)]])
    cost, lines = measure(FUSION, trace)
    assert (cost["compiled_kernels"], cost["external_calls"], cost["fallback_calls"]) == (1, 1, 0)
    assert cost["compiled_bytes"] == measure(TRAFFIC, trace)[0]["bytes_moved"] == 101 + 3 * X.size
    assert lines[SECOND] == {"compiled_kernels": 1, "compiled_bytes": 51}


def test_a_copy_of_a_trace_is_priced_for_any_chip():
    trace = pickle.loads(pickle.dumps(Trace("cuda", [[matmul(FIRST)] * 4])))
    for name in ("h100", "a100", "l4"):
        assert 1 < seconds(trace, name) / (4 * MM.flops / CHIPS[name].flops) < 3


def test_a_formula_that_failed_gives_no_flops_and_leaves_the_other_figures():
    trace = Trace("cuda", [[matmul(FIRST)]], formula_error=IndexError("no such dimension"))
    with pytest.raises(IndexError):
        measure(FLOPS, trace)
    with pytest.raises(IndexError):
        seconds(trace, "h100")
    assert measure(OPS, trace)[0]["dispatched_ops"] == 1
