"""Everything that torchgate replaces or intercepts in the measured process, and why."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace
from typing import Any

from torchgate.worker.torch_api.names import DEVICE_CONSTRUCTORS
from torchgate.worker.torch_api.patching import (
    BuiltinPatch,
    CompositePatch,
    KernelPatch,
    NativeClassPatch,
    Patch,
)


def _each(prefix: str, *members: str) -> dict[str, Patch]:
    return {member: Patch(prefix + member) for member in members}


# Host syncs. On cpu these calls dispatch no op that shows a read.
READING_METHODS = _each(
    "torch:Tensor.",
    *("item", "tolist", "numpy", "cpu"),
    *("__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__"),
)
# `torch.save` asks where each storage is, and on an accelerator then downloads it.
SAVED_LOCATION = Patch("torch.serialization:location_tag")
# A kernel reads a value through this op, below any dispatch mode.
SCALAR_READ = KernelPatch("aten::_local_scalar_dense")
# On cpu these check their input by reading it, which they skip on an accelerator.
ONE_HOT = CompositePatch("aten::one_hot")
QUANTILES = tuple(
    CompositePatch(f"aten::{op}{form}")
    for op in ("quantile", "nanquantile")
    for form in ("", ".scalar")
)

# Which tensors would be on the host. On cpu a move dispatches no op.
MOVING_METHODS = _each("torch:Tensor.", "to", "type_as")
NEXT_BATCH = Patch("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__")
DATASET_ITEM = Patch("torch.utils.data:TensorDataset.__getitem__")
# These convert, and copy to a device, below any dispatch mode.
CONSTRUCTORS = {
    name: BuiltinPatch(f"torch:{name}") for name in ("tensor", "as_tensor", "asarray", "from_numpy")
}

# Memory. FSDP frees its parameters by resizing their storage, which dispatches no op.
RESIZE_STORAGE = Patch("torch:UntypedStorage.resize_")
# torch.func refuses to run under hooks for saved tensors, so they are removed when it asks.
DISABLE_SAVING_HOOKS = Patch("torch:_C._autograd._saved_tensors_hooks_disable")
_WEAK_REFERENCES = Patch("torch.utils:weakref")

# Dispatch modes belong to one thread, so each new thread is given its own.
THREAD_START = Patch("threading:Thread.start")
# torch's warnings are seen whatever the program does with them.
SHOW_WARNING = Patch("warnings:_showwarnmsg")
# To find the line that turned a debugging switch on.
SWITCH_SETTERS = {
    "anomaly detection": Patch("torch:set_anomaly_enabled"),
    "deterministic algorithms": Patch("torch:use_deterministic_algorithms"),
    "the profiler": Patch("torch.autograd.profiler:_enable_profiler"),
}
# A virtual GPU's hook must know when a matmul or a convolution may have another precision.
PRECISION_SETTERS = _each(
    "torch:_C._set_",
    *("cublas_allow_tf32", "cudnn_allow_tf32", "float32_matmul_precision", "fp32_precision_setter"),
)
# A script that logs every so many seconds must do so at the same step in every pass.
CLOCKS = _each(
    "time:", *(c + unit for c in ("time", "monotonic", "perf_counter") for unit in ("", "_ns"))
)
DATE = NativeClassPatch("datetime:datetime.now")
SLEEP = Patch("time:sleep")
# A full collection has a price, for each object that the program has not frozen.
COLLECT, FREEZE = Patch("gc:collect"), Patch("gc:freeze")
# In the sandbox, a run is logged to a folder instead of a server.
MLFLOW_STORE = Patch("mlflow.tracking._tracking_service.utils:_tracking_store_registry.get_store")
# Each of these would seed a generator from the system's entropy.
NUMPY_ENTROPY = Patch("numpy.random.bit_generator:randbits")
PYTHON_SEED, TORCH_SEED, URANDOM = map(Patch, ("random:Random.seed", "torch:seed", "os:urandom"))
# Queues, events, semaphores and futures all hand work to other threads through a condition.
RELEASE_CONDITION = Patch("threading:Condition.__exit__")
# Batches arrive from a DataLoader's workers at no fixed time.
AWAIT_BATCH = Patch("torch.utils.data.dataloader:_MultiProcessingDataLoaderIter._next_data")
FETCHES = _each(
    "torch.utils.data._utils.fetch:", "_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch"
)
# A DataLoader's constructor ends with this. Lightning reads the constructor's own signature.
LOADER_MADE = Patch("torch.utils.data:DataLoader.check_worker_number_rationality")
EVENT_CALLS = _each("torch.cuda:Event.", "record", "elapsed_time")
NEXT_INDICES = Patch("torch.utils.data.dataloader:_BaseDataLoaderIter._next_index")

# The program's own threads and processes, which prepare its input.
PROCESS_START = Patch("multiprocessing.process:BaseProcess.start")
_QUEUES = "queue:Queue.", "multiprocessing.queues:Queue.", "multiprocessing.queues:SimpleQueue."
PUTS, GETS, POLLS = ([Patch(e + verb) for e in _QUEUES] for verb in ("put", "get", "empty"))
_PIPE = _each("multiprocessing.connection:Connection.", "send", "recv", "poll")
PUTS += _PIPE["send"], Patch("multiprocessing.queues:JoinableQueue.put")
GETS.append(_PIPE["recv"])
POLLS += _PIPE["poll"], *(Patch(each + "qsize") for each in _QUEUES[:2])
_IN_C = "queue:SimpleQueue."
PUTS += NativeClassPatch(_IN_C + "put"), NativeClassPatch(_IN_C + "put_nowait")
GETS.append(NativeClassPatch(_IN_C + "get"))
POLLS += NativeClassPatch(_IN_C + "empty"), NativeClassPatch(_IN_C + "qsize")
_EVENTS = "threading:Event.", "multiprocessing.synchronize:Event."
EVENT_SETS, EVENT_WAITS, EVENT_CLEARS = (
    [Patch(each + verb) for each in _EVENTS] for verb in ("set", "wait", "clear")
)
AWAIT_COMMAND, RUN_IN_SHELL = Patch("subprocess:Popen.wait"), Patch("os:system")
NEW_PIPE = Patch("multiprocessing.connection:Pipe")
MANAGER_CALL = Patch("multiprocessing.managers:BaseProxy._callmethod")
THREADS_SUBMIT = Patch("concurrent.futures.thread:ThreadPoolExecutor.submit")
PROCESSES_SUBMIT = Patch("concurrent.futures.process:ProcessPoolExecutor.submit")
_WORKERS = "threading:Thread.", "multiprocessing.process:BaseProcess."
RESULTS = (
    Patch("concurrent.futures:Future.result"),
    Patch("multiprocessing.pool:ApplyResult.get"),
    *(Patch(each + "join") for each in _WORKERS),
)
ASKS_IF_DONE = (
    Patch("concurrent.futures:Future.done"),
    Patch("multiprocessing.pool:ApplyResult.ready"),
    *(Patch(each + "is_alive") for each in _WORKERS),
)
POOL_MAPS = _each("multiprocessing.pool:Pool.", "imap", "imap_unordered")
PROCESSES_MAP = Patch("concurrent.futures.process:ProcessPoolExecutor.map")
POOL_FUTURES = _each("multiprocessing.pool:", "ApplyResult.__init__", "IMapIterator.__init__")
POOL_NEXT = _each("multiprocessing.pool:IMapIterator.", "next", "__next__")
ADD_CALLBACK = Patch("concurrent.futures:Future.add_done_callback")
AWAIT_FUTURES = Patch("concurrent.futures:wait")

# torch.compile: its calls, its recompiles, and the graph breaks that skip a whole frame.
COMPILE = Patch("torch:compile")
COMPILE_FRAME = Patch("torch._dynamo.convert_frame:CatchErrorsWrapper.__call__")
FRAMES_COMPILED = Patch("torch._dynamo.convert_frame:FRAME_COUNTER")
RECOMPILE_REASONS = Patch("torch._dynamo.convert_frame:get_and_maybe_log_recompilation_reasons")
RECOMPILE_LIMIT = Patch("torch._dynamo.convert_frame:exceeds_recompile_limit")
UNSUPPORTED = Patch("torch._dynamo.exc:Unsupported.__init__")
# Dynamo reads each line of the code that it compiles, which then never runs as Python.
DYNAMO_LINE = Patch("torch._dynamo.symbolic_convert:InstructionTranslatorBase.starts_line")
# To find a graph's nodes from its code, which a backend such as aot_eager runs.
GRAPH_CODE_MADE = Patch("torch.fx.graph_module:GraphModule.recompile")
# Inductor's graphs: before it looks in its cache, when they are made and when they run.
INDUCTOR_COMPILE = Patch("torch._inductor.compile_fx:_compile_fx_inner")
# A backward graph is compiled when it first runs, outside Dynamo.
COMPILERS = COMPILE_FRAME, INDUCTOR_COMPILE
INDUCTOR_CACHE_FOLDER = Patch("torch._inductor.codecache:FxGraphCache._get_tmp_dir_for_key")
INDUCTOR_GRAPH_MADE = Patch("torch._inductor.output_code:CompiledFxGraph.__init__")
INDUCTOR_GRAPH_RUN = Patch("torch._inductor.output_code:CompiledFxGraph.__call__")
# Generated code allocates through these, below any dispatch mode. Other devices have none.
INDUCTOR_ALLOCATIONS = {
    device: Patch(f"torch:_C._dynamo.guards._empty_strided_{device}")
    for device in ("cpu", "cuda", "xpu", "mtia")
}
# Inductor tries each instruction set in a new Python, which takes seconds in each process.
INSTRUCTION_SET_CHECK = Patch("torch._inductor.cpu_vec_isa:VecISA.check_build")

# A virtual GPU runs no Triton kernel, and must know which tensors one would have written.
TRITON_LAUNCH = Patch("triton.runtime.jit:JITFunction.run")
# One is made for each compile, even if the code came from the disk.
TRITON_KERNEL_MADE = Patch("triton.compiler.compiler:CompiledKernel.__init__")
# An autotuner's stored choice would spare a later run the search's launches and memory.
TRITON_STORED_CHOICE = Patch("triton.runtime.autotuner:Autotuner.check_disk_cache")
TRITON_TIMING = Patch("triton.runtime.autotuner:Autotuner._bench")
# No machine code is made for a virtual GPU, nor cached under a real one's key.
TRITON_STAGES = Patch("triton.backends.nvidia.compiler:CUDABackend.add_stages")
TRITON_CACHE_KEY = Patch("triton.backends.nvidia.compiler:CUDABackend.hash")
INDUCTOR_CANDIDATE = Patch(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner._precompile_config"
)
# Nor is a candidate of Inductor's run to time it, or searched for.
INDUCTOR_TIMING = Patch("torch._inductor.runtime.triton_heuristics:CachingAutotuner.bench")
INDUCTOR_SEARCH = Patch(
    "torch._inductor.runtime.triton_heuristics:CachingAutotuner.coordinate_descent_tuning"
)
# A stored choice of padding would spare a later run the memory of its trial.
INDUCTOR_STORED_PADDING = Patch("torch._inductor.fx_passes.pad_mm:get_cached_should_pad")
TRIANGLE_INDICES = tuple(BuiltinPatch(f"torch:{each}_indices") for each in ("tril", "triu"))
# torch takes a new stream from a pool, which CUDA does not hear of.
NEW_STREAM = Patch("torch.cuda:Stream.__new__")

# On a virtual chip, a model's weights are made up where they would be downloaded or are lacking.
HUB_DOWNLOAD = Patch("huggingface_hub.file_download:_download_to_tmp_and_move")
TRANSFORMERS_MODEL = Patch("transformers.modeling_utils:PreTrainedModel.from_pretrained")
DIFFUSERS_MODEL = Patch("diffusers.models.modeling_utils:ModelMixin.from_pretrained")
PEFT_ADAPTER = Patch("peft.peft_model:PeftModel.load_adapter")
TIMM_WEIGHTS = Patch("timm.models._builder:load_pretrained")
LOAD, MAP_FILE = Patch("torch:load"), Patch("torch:UntypedStorage.from_file")

# A job may fall back without a word if it cannot get a kernel from the Hub.
HUB_KERNEL = Patch("kernels:get_kernel")

# For fixes that are tried.
MODULE_CALL, BACKWARD = Patch("torch.nn:Module.__call__"), Patch("torch.autograd:backward")
UPLOADING_METHODS = _each("torch:Tensor.", "to", "cuda")
START_LOADER = Patch("torch.utils.data:DataLoader.__iter__")

# shapes_only: a fake tensor has no values to give.
FAKE_READS = _each("torch._subclasses.fake_tensor:FakeTensor.", "tolist", "numpy")

# ranks: no other process exists to start, to join or to wait for.
SPAWNS = _each("torch.multiprocessing:", "spawn", "start_processes")
NEW_PROCESS = Patch("subprocess:Popen.__init__")
TORCHRUN = Patch("torch.distributed.launcher.api:launch_agent")
ACCELERATE_ALONE = Patch("accelerate.commands.launch:simple_launcher")
DEEPSPEED_FLAGS = Patch("deepspeed.launcher.runner:parse_args")
JOIN_GROUP = Patch("torch.distributed:init_process_group")
JOINING_CALLS = (
    JOIN_GROUP,
    Patch("torch.distributed.distributed_c10d:init_process_group"),
    Patch("torch.distributed.device_mesh:init_process_group"),
)
MONITORED_BARRIERS = [
    Patch(f"torch.distributed{module}:monitored_barrier") for module in ("", ".distributed_c10d")
]
MAKE_BACKENDS = Patch("torch.distributed.distributed_c10d:_new_process_group_helper")


@cache
def collective(op: str) -> KernelPatch:
    """One of c10d's ops: to count it in a recording, or to give the fake group's a result.

    A virtual GPU has its own hook at a key that torch does not use.
    """
    return KernelPatch(op, "TESTING_ONLY_GenericMode")


# torch_xla lowers einsum without dispatching it.
NATIVE_EINSUM = Patch("torch:_VF.einsum")
# A script's step lasts until its own sync.
XLA_SYNC = Patch("torch_xla:_XLAC._xla_step_marker")
# Every openxla compile clears these, so their values are saved just before.
XLA_CLEAR_COUNTERS = Patch("torch_xla:_XLAC._clear_xla_counters")
XLA_CLEAR_METRICS = Patch("torch_xla:_XLAC._clear_xla_metrics")
XLA_ORDINALS = _each("torch_xla.runtime:", "global_ordinal", "process_index")
XLA_NEXT_BATCH = Patch("torch_xla.distributed.parallel_loader:ParallelLoader.next_item")
# A persistent compile cache would hide compiles.
XLA_CACHE = Patch("torch_xla.runtime:initialize_cache")
# The compiler names a dump after its graph, and only the default name tells a step's graph from
# the runtime's own. torch_xla.compile gives each function's graphs another.
XLA_GRAPH_NAME = Patch("torch_xla:_XLAC._set_current_graph_name")

# One XLA replica of many.
XLA_SPAWN = Patch("torch_xla._internal.pjrt:spawn")
XLA_WORLD_SIZE = Patch("torch_xla.runtime:_WORLD_SIZE")
XLA_OWN_ORDINAL = Patch("torch_xla.runtime:_ORDINAL")
XLA_DEVICE_COUNTS = _each(
    "torch_xla.runtime:", "global_device_count", "global_runtime_device_count"
)
XLA_USE_SPMD = Patch("torch_xla.runtime:use_spmd")
XLA_DOWNLOAD_ALL = Patch("torch_xla:_XLAC._xla_get_cpu_tensors")
XLA_RENDEZVOUS = Patch("torch_xla.core.xla_model:xla_rendezvous")
XLA_GROUP_BROADCAST = Patch("torch_xla.distributed.xla_backend:ProcessGroupXla.broadcast")
SPLASH_MASKS = _each(
    "jax.experimental.pallas.ops.tpu.splash_attention.splash_attention_mask_info:",
    "process_mask",
    "process_mask_dkv",
)
DDP_STATISTICS = Patch("torch.distributed:Logger.set_runtime_stats_and_log")
DDP_SHAPE_CHECK = Patch("torch.nn.parallel.distributed:_verify_param_shape_across_processes")
XLA_COLLECTIVES = _each(
    "torch_xla:_XLAC._xla_",
    *("all_reduce", "all_reduce_inplace", "all_to_all", "collective_permute", "send", "recv"),
    *(
        op + form
        for op in ("all_gather", "reduce_scatter")
        for form in ("", "_out", "_coalesced", "_coalesced_out")
    ),
)

# A virtual TPU is on no PCI bus, and must use no network.
TPU_CHIP_COUNT = Patch("torch_xla._internal.tpu:num_available_chips")
TPU_METADATA = Patch("torch_xla._internal.tpu:_get_metadata")
XLA_PROFILER = _each("torch_xla:_XLAC.profiler.", "start_server", "trace")
# These add to a graph without dispatching an op.
XLA_CUSTOM_CALLS = _each(
    "torch_xla:_XLAC._xla_", "tpu_custom_call", "custom_call", "user_computation"
)


def wrap_constructors(cleanup: ExitStack, around: Callable[..., Any], *names: str) -> None:
    """Only until torch.compile is first used, since Dynamo knows these by their identity."""

    def compile_without(compile: Callable[..., Any], *arguments: Any) -> Any:
        wrapped.close()
        return compile(*arguments)

    wrapped = cleanup.enter_context(ExitStack())
    COMPILE_FRAME.wrap(cleanup, compile_without)
    DEVICE_CONSTRUCTORS()
    for name in () if FRAMES_COMPILED.get() else names:
        CONSTRUCTORS[name].wrap(wrapped, around)
        wrapper = CONSTRUCTORS[name].get()  # A spawned worker may get it as a transform.
        wrapper.__module__, wrapper.__qualname__ = "torch", name


def allow_swapping(cleanup: ExitStack) -> None:
    """`Module.to` swaps subclass parameters, but refuses any that a probe refers to weakly."""
    _WEAK_REFERENCES.replace(cleanup, SimpleNamespace(getweakrefs=lambda tensor: []))


def decomposition(func: Any) -> Callable[..., Any]:
    """In inference mode a composite op skips autograd's kernel, and its patch with it."""
    patched = (each for each in (ONE_HOT, *QUANTILES) if each.op == func.name())
    return next((each.around(func.decompose) for each in patched), func.decompose)
