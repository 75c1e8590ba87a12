"""The figures that are judged: their units, default tolerances, rules and advice.

docs/rules.md gives the reason for each default.
"""

from __future__ import annotations

from dataclasses import dataclass

from torchgate.model.baseline import Number

DYNAMO_INPUT_SYNC = "DynamoSyncInputExecuteTime"
KIB = 1024


@dataclass(frozen=True)
class Tolerance:
    """An increase passes while it is within the relative or the absolute allowance."""

    relative: float = 0.0
    absolute: float = 0.0
    # Up to this amount, half of the baseline is allowed too.
    slack: float = 0.0

    def allowance(self, baseline: Number) -> float:
        return max(baseline * self.relative, self.absolute, min(baseline / 2, self.slack))

    def exceeded(self, baseline: Number, current: Number) -> bool:
        return current - baseline > self.allowance(baseline) + 1e-9


@dataclass(frozen=True)
class Metric:
    """`scope` is "steps" for a sum over the steady steps, "step" for one step, or "run"."""

    id: str
    rule: str
    label: str
    unit: str = "count"
    scope: str = "steps"
    tolerance: Tolerance = Tolerance()
    severity: str = "fail"


def _cost(id: str, rule: str, label: str, unit: str, relative: float, absolute: float) -> Metric:
    return Metric(id, rule, label, unit, "step", Tolerance(relative, absolute))


_MEMORY = Tolerance(0.15, 4 * KIB, slack=8 * KIB * KIB)

# Causes come before their effects: a finding is named after the first figure that rose.
METRICS = {
    metric.id: metric
    for metric in (
        Metric("recompile_limit_hits", "recompile-limit", "recompile limit hits", scope="run"),
        Metric("dynamo_recompiles", "dynamo-recompile", "Dynamo recompiles"),
        Metric("graph_breaks", "graph-break", "graph breaks", scope="run"),
        Metric("fallback_ops", "fallback", "CPU fallbacks"),
        Metric("host_syncs", "host-sync", "host syncs"),
        Metric("compiles", "recompile", "compiles"),
        Metric(DYNAMO_INPUT_SYNC, "dynamo-input-sync", DYNAMO_INPUT_SYNC),
        _cost("compiled_ops", "not-compiled", "ops under torch.compile", "count", 0.05, 0),
        _cost("wide_flops", "dtype", "FLOPs in wider dtypes", "flops", 0.02, 0),
        Metric("transfers_to_device", "upload", "transfers to the device"),
        Metric("bytes_to_device", "upload", "bytes to the device", "bytes"),
        Metric("bytes_from_device", "download", "bytes from the device", "bytes"),
        Metric("executions", "execution", "graph executions"),
        _cost("collectives", "collectives", "collectives", "count", 0, 0),
        _cost("flops", "flops", "matmul and convolution FLOPs", "flops", 0.05, 0),
        _cost("aliased_bytes", "aliasing", "aliased input bytes", "bytes", 0.05, KIB),
        _cost("traced_ops", "op-count", "traced ops", "count", 0.25, 12),
        _cost("dispatched_ops", "op-count", "dispatched ops", "count", 0.25, 12),
        _cost("output_bytes", "graph-outputs", "graph output bytes", "bytes", 0.10, 4 * KIB),
        _cost("largest_graph", "graph-size", "ops in the largest graph", "count", 0.50, 50),
        Metric("compiled_memory", "memory", "compiled memory", "bytes", "step", _MEMORY),
        Metric("peak_memory", "memory", "peak memory", "bytes", "step", _MEMORY),
        Metric("warmup_compiles", "warmup", "warm-up compiles", scope="run", severity="note"),
    )
}

PAIRED_TOLERANCE = Tolerance(0.02)
STORED_TOLERANCE = Tolerance(0.12)
# For a time that could not be measured again: a recording or an import.
UNCONFIRMED_TOLERANCE = Tolerance(0.25)
INSTRUCTIONS_TOLERANCE = Tolerance(0.02)
TIME_SETTINGS = ("timing", "stored_timing")

ADVICE = {
    "recompile-limit": "Dynamo now runs this function uncompiled. Stop the value in the failed "
    "guard from changing, or pass it as a tensor.",
    "dynamo-recompile": "Keep the value in the failed guard constant, pass it as a tensor, or "
    "mark the dimension with torch._dynamo.mark_dynamic.",
    "graph-break": "Move this call out of the compiled function, or use a form that Dynamo can "
    "trace. fullgraph=True turns a break into an error.",
    "not-compiled": "Put this code back under torch.compile, and check for disable=True, "
    "torch.compiler.disable and TORCH_COMPILE_DISABLE.",
    "fallback": "This op has no XLA lowering, so each call stops the device and runs on the "
    "host. Use ops that lower, or list it under allow_fallbacks in the policy.",
    "host-sync": "The host waits here for the device. Keep the value as a tensor (torch.where "
    "instead of if), and read it rarely and after the step.",
    "recompile": "Keep shapes and control flow the same on every step: pad to a fixed size, and "
    "pass values that change as device tensors.",
    "dynamo-input-sync": "An input of the compiled function was still pending, so it ran as a "
    "graph of its own. Move that computation inside the compiled function.",
    "dtype": "One wide operand promotes everything after it. Cast it to the narrow dtype, and "
    "check what autocast covers and whether the op widens by itself.",
    "upload": "Build this tensor once in set-up, or compute it on the device. On XLA a Python "
    "number that changes is uploaded too, such as a learning rate or Adam's step size.",
    "download": "Reduce on the device and copy only the result to the host.",
    "execution": "The step is cut into more graphs. Look for an extra sync, or a function that is "
    "now compiled in pieces.",
    "collectives": "Check the sharding of these operands: a mismatch makes XLA move data "
    "between devices.",
    "flops": "Look for repeated work, larger operands or a costlier order of matmuls.",
    "aliasing": "The result needs a second buffer. Update the tensor in place, so that XLA can "
    "reuse the input's.",
    "op-count": "Each op costs host time on every step. Replace Python loops with batched ops.",
    "graph-outputs": "A tensor that is still referenced at the sync must be written to memory. "
    "Drop references to intermediates.",
    "graph-size": "Large graphs compile slowly and hold more memory. Sync between iterations, or "
    "replace the loop with a batched op.",
    "memory": "Look for larger intermediates, or tensors that stay referenced for longer.",
    "warmup": "Start-up compiles more graphs. Steady steps are not affected.",
    "counter": "The policy gates this counter. Remove the extra calls, or raise its tolerance.",
    "expectation": "Change the code to meet the expectation, or change the expectation in the "
    "policy.",
    "timing": "Profile the step on both sides. On cpu, instructions=True names the functions "
    "that grew.",
    "instructions": "Start with the functions that grew the most.",
}
