"""Every private name of torch and torch_xla that is read or called. `patches.py` has the rest."""

from __future__ import annotations

import re
from operator import attrgetter, methodcaller
from typing import Any

from torchgate.worker.torch_api.lookup import Function, Name

# The dispatcher.
DISPATCH_MODE = Name("torch.utils._python_dispatch:TorchDispatchMode")
PUSH_MODE = Name("torch.utils._python_dispatch:_push_mode")
POP_MODE = Name("torch.utils._python_dispatch:_pop_mode")
WITHOUT_MODES = Name("torch.utils._python_dispatch:_disable_current_modes")
ACTIVE_MODES = Name("torch.utils._python_dispatch:_get_current_dispatch_mode_stack")
MODE_COUNT = Name("torch:_C._len_torch_dispatch_stack")
MODE_FOR_KEY = Name("torch:_C._get_dispatch_mode")
FAKE_MODE_KEY = Name("torch:_C._TorchDispatchModeKey.FAKE")
DISPATCH_KEY = Name("torch:_C.DispatchKey")
KEY_NAMED = Name("torch:_C._dispatch_key_parse")
KEYS_AFTER = Name("torch:_C._dispatch_keyset_full_after")
HAS_KERNEL = Name("torch:_C._dispatch_has_kernel")
ALL_OP_NAMES = Name("torch:_C._dispatch_get_all_op_names")
OPERATOR = Name("torch._ops:OperatorBase")
OP_OVERLOAD = Name("torch._ops:OpOverload")
FLOP_FORMULAS = Name("torch.utils.flop_counter:flop_registry")
WITHOUT_FUNCTION_MODES = Name("torch:_C.DisableTorchFunction")
# Under a dispatch mode, each op calls the functions of this file.
MODE_RULES_FILE = "torch/_library/simple_registry.py"
schema_of = attrgetter("_schema")
kernel_caller_of = attrgetter("_op_dk")
unregister = methodcaller("_destroy")

# Tensors.
# The functions that follow a default device. The first call's answer is kept.
DEVICE_CONSTRUCTORS = Name("torch.utils._device:_device_constructors")
HAS_STORAGE = Name("torch:_C._has_storage")
# Tensor.tolist, without the patch that counts it as a sync.
UNCOUNTED_TOLIST = Name("torch:_C.TensorBase.tolist")
IS_FUNCTIONAL = Name("torch:_is_functional_tensor")
TO_FUNCTIONAL = Name("torch:_to_functional_tensor")
FAKE_TENSOR = Name("torch._subclasses.fake_tensor:FakeTensor")
FAKE_MODE = Name("torch._subclasses.fake_tensor:FakeTensorMode")
NEEDS_VALUES = (
    Name("torch._subclasses.fake_tensor:DataDependentOutputException"),
    Name("torch._subclasses.fake_tensor:DynamicOutputShapeException"),
)
SHARED_STORAGES = Name("torch.multiprocessing.reductions:shared_cache")
STORAGE_AT = Name("torch:_C._construct_storage_from_data_pointer")
FLOAT32_PRECISION = Name("torch:_C._get_fp32_precision_getter")
# These only pass a tensor's method on, and its result back.
TENSOR_FILES = ("torch/_tensor.py", "torch/overrides.py", "torch/utils/_device.py")
# Where a tensor is turned into text.
PRINTING_FILE = "torch/_tensor_str.py"
version_of = attrgetter("_version")
is_view = methodcaller("_is_view")
sparse_values = methodcaller("_values")
sparse_indices = methodcaller("_indices")
stored_elements = methodcaller("_nnz")

# Autograd.
# In flex attention's kernels, the arguments that count each row's blocks end so.
FLEX_BLOCK_COUNTS = "_NUM_BLKS"
CURRENT_NODE = Name("torch:_C._current_autograd_node")
NEXT_NODE_NUMBER = Name("torch:_C._autograd._get_sequence_nr")
TOP_SAVING_HOOKS = Name("torch:_C._autograd._top_saved_tensors_default_hooks")
PUSH_SAVING_HOOKS = Name("torch:_C._autograd._push_saved_tensors_default_hooks")
POP_SAVING_HOOKS = Name("torch:_C._autograd._pop_saved_tensors_default_hooks")
RUN_BACKWARD = Function("torch.autograd.graph:_engine_run_backward")
PROFILER_IS_ON = Name("torch:_C._autograd._profiler_enabled")
node_number = methodcaller("_sequence_nr")

# Modules, optimizers and loaders.
# Its locals never change, so reading them keeps no tensor alive for longer.
MODULE_CALL = Function("torch.nn.modules.module:_wrapped_call_impl")
MODULE_CALL_CODE = Name("torch.nn:Module._wrapped_call_impl.__code__")
TRITON_RUN = Function("triton.runtime.jit:run")
OPTIMIZER_STEP = Function("torch.optim.optimizer:wrapper")
# What torch's optimizers keep on the host, unless they are fused or capturable.
HOST_STATE = ("step", "mu_product")
# The attributes under which torch.compile, FSDP and checkpointing keep the module that they wrap.
WRAPPED_MODULE = frozenset(
    {"_orig_mod", "_orig_module", "_fsdp_wrapped_module", "_fpw_module"}
    | {"_checkpoint_wrapped_module"}
)
CHILD_MODULES = "_modules"
dataset_of = attrgetter("_dataset")
XLA_NATIVE = "_XLAC"
xla_batches = methodcaller("per_device_samples")
workers_of = attrgetter("_num_workers")
processes_of = attrgetter("_workers")

# torch.compile.
DYNAMO = Name("torch._dynamo")
DYNAMO_COUNTERS = Name("torch._dynamo.utils:counters")
GRAPH_BREAKS = Name("torch._dynamo.utils:graph_break_reasons")
COMPILED_CALL = Function("torch._dynamo.eval_frame:compile_wrapper")
UNCOMPILED_CALL = Function("torch._dynamo.eval_frame:_fn")
# The files of what runs a graph for Dynamo.
GRAPH_RUNNERS = re.compile(r"^<eval_with_key>|/torch/(_functorch|_inductor|_dynamo|fx)/")
RUN_NODE = Function("torch.fx.interpreter:run_node")
FRAME_STRATEGY = Name("torch:_C._dynamo.eval_frame._FrameExecStrategy")
SKIP_FRAME = Name("torch:_C._dynamo.eval_frame._FrameAction.SKIP")
# Dynamo's own frames stand between a call and a function that is kept from being compiled.
COMPILER_FILES = ("_dynamo", "_compile.py")
# torch.compile imports these on first use, which takes longer than loading a cached graph.
SLOW_IMPORTS = ("torch._inductor.compile_fx", "torch._dynamo.repro.after_dynamo")

# TorchScript.
SCRIPT_BUILTIN = Name("torch.jit._builtins:_find_builtin")
ADD_SCRIPT_BUILTIN = Name("torch.jit._builtins:_register_builtin")

# torch.distributed.
FAKE_BACKEND = Name("torch.testing._internal.distributed.fake_pg")
WORK_FROM_FUTURE = Name("torch:_C._distributed_c10d._create_work_from_future")

# Accelerators. Each of these modules has the function if torch was built for it.
IS_IN_BAD_FORK = tuple(
    Name(f"torch:{each}._is_in_bad_fork") for each in ("cuda", "xpu", "mtia", "mps")
)
TPU_CACHE_MISSES = Name("torch:tpu._get_cache_misses")

# torch_xla.
XLA_NATIVE_MODULE = "_XLAC"
XLA_IS_PENDING = Name("torch_xla:_XLAC._check_tensor_need_materialization")
XLA_IS_SPMD = Name("torch_xla.runtime:is_spmd")
XLA_IS_RUNNING = Name("torch_xla:_XLAC._xla_runtime_is_initialized")
XLA_REPLICAS = Name("torch_xla:_XLAC._xla_get_replication_devices_count")
XLA_ORDINAL = Name("torch_xla:_XLAC._xla_get_default_device_ordinal")
XLA_COUNTER_NAMES = Name("torch_xla:_XLAC._xla_counter_names")
XLA_COUNTER_VALUE = Name("torch_xla:_XLAC._xla_counter_value")
XLA_PREPARE_TO_EXIT = Name("torch_xla:_prepare_to_exit")
XLA_TPU_DEVICES = Name("torch_xla._internal.tpu:num_available_devices")
XLA_COMPILED_CALL = Function("torch_xla._dynamo.dynamo_bridge:optimized_mod")
XLA_START_REPLICA = Name("torch_xla._internal.pjrt:initialize_multiprocess")
XLA_CACHE_WORLD = Name("torch_xla.runtime:_init_world_size_ordinal")
# It gives its prefix to a tensor's node, and to all the nodes before it that have none.
XLA_NAME_OPS = Name("torch_xla:_XLAC._set_xla_custom_op_name_prefix")
XLA_SET_IR_DEBUG = Name("torch_xla:_XLAC._set_ir_debug")

# JAX, through which torch_xla traces Pallas kernels.
JAX_REGISTER_LOWERING = Name("jax._src.interpreters.mlir:register_lowering")
PALLAS_CALL = Name("jax._src.pallas.pallas_call:pallas_call_p")
PALLAS_COST = Name("jax._src.pallas.core:CostEstimate")
PALLAS_LOWERING = Name("jax._src.pallas.pallas_call:_pallas_call_lowering")
PALLAS_TPU_LOWERING = Name(
    "jax._src.pallas.mosaic.pallas_call_registration:pallas_call_tpu_lowering_rule"
)


def batches_taken(iterator: Any) -> int:
    """From a DataLoader's iterator."""
    return int(iterator._num_yielded)


def address_of_storage(storage: Any) -> int:
    """Of its C++ object."""
    return int(storage._cdata)


def shards_of(iterator: Any) -> int:
    """Among how many ranks the sampler of a DataLoader's iterator divides the data, or 0."""
    sampler = iterator._index_sampler
    return int(getattr(getattr(sampler, "sampler", sampler), "num_replicas", 0))


def base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base
