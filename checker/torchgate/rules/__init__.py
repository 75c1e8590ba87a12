"""One file for each rule. Pure, and the standard library only."""

from __future__ import annotations

from torchgate.model.units import Unit
from torchgate.rules.aliasing import Aliasing
from torchgate.rules.allocator import Allocator
from torchgate.rules.attention import Attention
from torchgate.rules.bytes_moved import BytesMoved
from torchgate.rules.collectives import Collectives
from torchgate.rules.conversion import Conversion
from torchgate.rules.counter import Counter
from torchgate.rules.cuda_graph import CudaGraph
from torchgate.rules.cudnn_search import CudnnSearch
from torchgate.rules.debug_switch import DebugSwitch
from torchgate.rules.does_not_fit import DoesNotFit
from torchgate.rules.download import Download
from torchgate.rules.dtype import Dtype
from torchgate.rules.dynamo_input_sync import DynamoInputSync
from torchgate.rules.dynamo_recompile import DynamoRecompile
from torchgate.rules.execution import Execution
from torchgate.rules.expectation import Expectation
from torchgate.rules.fallback import Fallback
from torchgate.rules.flops import Flops
from torchgate.rules.fusion import Fusion
from torchgate.rules.graph_break import GraphBreak
from torchgate.rules.graph_outputs import GraphOutputs
from torchgate.rules.graph_size import GraphSize
from torchgate.rules.growth import Growth
from torchgate.rules.host_sync import HostSync
from torchgate.rules.idle import Idle
from torchgate.rules.inductor_fallback import InductorFallback
from torchgate.rules.input_bound import InputBound, Start
from torchgate.rules.instructions import Instructions
from torchgate.rules.kernels import Kernels
from torchgate.rules.leak import Leak
from torchgate.rules.memory import Memory
from torchgate.rules.not_compiled import NotCompiled
from torchgate.rules.not_run import NotRun
from torchgate.rules.notes import Loop, MissingKernel, NotCounted, Simulation
from torchgate.rules.op_count import OpCount
from torchgate.rules.optimizer import Optimizer
from torchgate.rules.phase import Period, Phase
from torchgate.rules.phase_gaps import NotReached
from torchgate.rules.python_overhead import PythonOverhead
from torchgate.rules.recompile import Recompile
from torchgate.rules.recompile_limit import RecompileLimit
from torchgate.rules.rule import FigureRule, ResultRule, Rule
from torchgate.rules.samples import Samples
from torchgate.rules.saved import Saved
from torchgate.rules.sharding import Sharding
from torchgate.rules.slow_warning import SlowWarning
from torchgate.rules.stage import Stage
from torchgate.rules.step_time import StepTime
from torchgate.rules.streams import Streams
from torchgate.rules.timing import Timing
from torchgate.rules.unpriced import Unpriced
from torchgate.rules.upload import Upload
from torchgate.rules.value_read import ValueRead
from torchgate.rules.warmup import Warmup

# Causes come before their effects: a finding is named after the first figure that rose.
_DECLARING: tuple[FigureRule, ...] = (
    RecompileLimit(),
    DynamoRecompile(),
    GraphBreak(),
    DebugSwitch(),
    CudaGraph(),
    CudnnSearch(),
    Allocator(),
    Streams(),
    Fallback(),
    HostSync(),
    Recompile(),
    DynamoInputSync(),
    NotCompiled(),
    Attention(),
    SlowWarning(),
    Dtype(),
    Upload(),
    Download(),
    Execution(),
    Sharding(),
    Collectives(),
    Optimizer(),
    InductorFallback(),
    Leak(),
    Growth(),
    Conversion(),
    Unpriced(),
    Flops(),
    Aliasing(),
    Fusion(),
    Saved(),
    OpCount(),
    Kernels(),
    GraphOutputs(),
    GraphSize(),
    Memory(),
    BytesMoved(),
    PythonOverhead(),
    Warmup(),
    Period(),
    Phase(),
    Stage(),
    StepTime(),
)
# A count with a line to fix says more than a time, so times come last.
RESULT_RULES: tuple[ResultRule, ...] = (
    DoesNotFit(),
    Idle(),
    MissingKernel(),
    Loop(),
    Simulation(),
    NotCounted(),
    NotRun(),
    NotReached(),
    ValueRead(),
    Expectation(),
    Samples(),
    InputBound(),
    Start(),
    Timing(),
    Instructions(),
)
# The rules that find slow patterns without a baseline.
WORST_FIRST: tuple[FigureRule, ...] = (
    *(Recompile(), RecompileLimit(), DynamoRecompile(), Fallback()),
    *(CudaGraph(), CudnnSearch(), Allocator(), HostSync(), Upload(), Streams()),
    *(GraphBreak(), Leak(), Growth(), DebugSwitch(), SlowWarning(), Dtype(), Attention()),
    StepTime(),
    Unpriced(),
)

FIGURES = {figure.name: figure for rule in _DECLARING for figure in rule.figures}
RULE_OF = {figure.name: rule for rule in _DECLARING for figure in rule.figures}
FIGURE_RULES = (*_DECLARING, Counter(FIGURES))
RULES: dict[str, Rule] = {rule.id: rule for rule in (*FIGURE_RULES, *RESULT_RULES)}
# Every name that a baseline may hold, beside torch_xla's own counters.
STORED = {*FIGURES, *Samples.reads, *(name for rule in _DECLARING for name in rule.reads)}
# The id of the finding about a figure that was not measured. The policy can set its severity.
PROBE = "probe"
SETTINGS: dict[str, Unit] = {
    PROBE: "count",
    **{name: unit for rule in RULES.values() for name, unit in rule.settings().items()},
}
