"""What the stand-in does with each function of CUDA's libraries that `native/` does not define.

A function that matches nothing here is not modelled: calling it makes the workload an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

# The libraries whose every function is replaced, beside the driver's.
LIBRARIES = re.compile(
    r"lib(cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse|cusparseLt|cufile|cupti|nccl)"
    r"\.so\.\d+"
)
FUNCTIONS = re.compile(r"(__cuda|cu|nccl)[a-z]*[A-Z]\w*")
# torch looks these up by name, and its wheels have no header for them.
NVML = (
    *("nvmlInit", "nvmlInit_v2", "nvmlInitWithFlags", "nvmlShutdown"),
    *("nvmlDeviceGetNvLinkRemoteDeviceType", "nvmlDeviceGetNvLinkRemotePciInfo_v2"),
    "nvmlDeviceGetGpuFabricInfoV",
)

# The real ones need no GPU.
_LEFT_ALONE = (
    r"(cudnn|cusparse|nccl)Get(Last)?Error(String|Name)?",
    r"(cublas(Lt)?|cudnn|cufft|nccl)Get(Version|CudartVersion|Property|StatusString|StatusName)",
    "cuptiGetResultString",
)
_HARMLESS = (
    # Loading code and tuning kernels.
    r"__cuda(Register\w+|UnregisterFatBinary|InitModule)",
    r"cu(da)?FuncSet(Attribute|CacheConfig|SharedMemConfig)|cudaKernelSetAttributeForDevice",
    r"cuLogs(Unr|R)egisterCallback",
    r"cuInit|cuModuleUnload|cuCtxSet(Current|Limit)|cuTensorMapEncode\w+",
    # Nothing is ever pending, and a handle holds nothing.
    r"cuda(Event|Stream)(Query|Destroy)|cudaGraph(Exec)?Destroy|cudaGraphUpload",
    "cudaThreadExchangeStreamCaptureMode",
    # The addresses of an expandable segment can be used from the start.
    "cuMem(Map|SetAccess)",
    "cudaProfiler(Start|Stop)|nvml(Init|Shutdown)\\w*",
    # Settings that change neither the number of kernels nor the memory that torch sees.
    r"cublasSet(Workspace|PointerMode|SmCountTarget|AtomicsMode)(_v2)?|cublasLt\w+SetAttribute",
    r"cudnn(Set|Restore)\w+Descriptor|cufft(Destroy|SetAutoAllocation|SetWorkArea)",
    r"ncclComm(Abort|Destroy|Finalize)|ncclRedOpDestroy",
)
# The caller goes on without: the profiler sees the host only, and no NVLink is found.
_REFUSED = (r"cupti\w+", r"nvmlDeviceGet\w+")
_CREATING = (
    r"cublas(Lt)?Create(_v2)?|cublasLt\w+Create|cudnnCreate(\w+Descriptor)?",
    r"ncclCommInitRank\w*",
)
_DESTROYING = (
    r"cublas(Lt)?Destroy(_v2)?|cublasLt\w+Destroy|cudnn(Backend)?Destroy(\w*Descriptor)?",
)
# One kernel, on the stream of the handle that comes first.
_LAUNCHING = (
    r"cublas([SDCZH](gemm|gemv|dot|trsm|getrf|getrs|geqrf|gels)|Gemm|Dot)\w*",
    r"cudnn(BackendExecute|BatchNormalization\w+|SpatialTf\w+|RNN(Forward|Backward\w+))",
)
_BODIES = {
    _LEFT_ALONE: "",
    _HARMLESS: "return 0;",
    _REFUSED: "return 15;",
    _CREATING: "return gpu_new_object(first);",
    _DESTROYING: "return free(first), 0;",
    _LAUNCHING: "return gpu_launch(__func__, ((struct object *)first)->stream);",
}


def stubs(names: Iterable[str]) -> str:
    """C source. Each function is weak, so that one in `native/` takes its place."""
    patterns = {re.compile("|".join(group)): body for group, body in _BODIES.items()}
    lines = ["#include <stdlib.h>", '#include "gpu.h"']
    for name in sorted({*names, *NVML}):
        bodies = (body for pattern, body in patterns.items() if pattern.fullmatch(name))
        if body := next(bodies, "return gpu_unmodelled(__func__);"):
            lines.append(f"__attribute__((weak)) int {name}(void *first) {{ {body} }}")
    return "\n".join(lines) + "\n"
