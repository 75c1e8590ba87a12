"""What the stand-in does with each function of CUDA's libraries that `native/` does not define.

A function that matches nothing here is not modelled: calling it makes the workload an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import starmap

# The libraries whose every function is replaced, beside the driver's.
LIBRARIES = re.compile(
    r"lib(cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse|cusparseLt|cufile|cupti|nccl)"
    r"\.so\.\d+"
)
FUNCTIONS = re.compile(r"(__cuda|cu|nccl)[a-z]*[A-Z]\w*")
# These are looked up by name, and torch's wheels have no header for them.
NVML = (
    *("nvmlInit", "nvmlInit_v2", "nvmlInitWithFlags", "nvmlShutdown"),
    *("nvmlDeviceGetNvLinkRemoteDeviceType", "nvmlDeviceGetNvLinkRemotePciInfo_v2"),
    *("nvmlDeviceGetGpuFabricInfoV", "nvmlDeviceGetP2PStatus", "nvmlDeviceGetPciInfo_v3"),
    *("nvmlDeviceGetNvLinkState", "nvmlDeviceGetCpuAffinity", "nvmlDeviceGetNumaNodeId"),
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
    r"cuda(Event|Stream)Destroy|cudaGraph(Exec)?Destroy|cudaGraphUpload|cudaIpcCloseMemHandle",
    # Managed memory is taken to be on the GPU already.
    r"cudaMem(PrefetchAsync|Advise)(_v2)?|cudaMemPoolSet(Attribute|Access)",
    # The addresses of an expandable segment can be used from the start.
    "cuMem(Map|SetAccess)",
    "cudaProfiler(Start|Stop)|nvml(Init|Shutdown)\\w*",
    # Settings that change neither the number of kernels nor the memory that torch sees.
    r"cublasSet(Workspace|PointerMode|SmCountTarget|AtomicsMode)(_v2)?|cublasLt\w+SetAttribute",
    r"cudnn(Set|Restore)\w+Descriptor|cufft(Destroy|SetAutoAllocation|SetWorkArea)",
    r"cusolverDn(Xgesvdj|Xsyevj)Set\w+|cusolverDnSet(MathMode|DeterministicMode|AdvOptions)",
    r"cusparse(Set(Mat\w+|PointerMode)|\w+Set(StridedBatch|Pointers|Values|Attribute))",
    r"cusparse(SpMM|SpMV|SDDMM)_preprocess",
    r"ncclComm(Abort|Destroy|Finalize)|ncclRedOpDestroy",
)
# The caller goes on without: the profiler sees the host only, and no NVLink is found.
_REFUSED = (r"cupti\w+", r"nvmlDeviceGet\w+")
_CREATING = (
    r"cublas(Lt)?Create(_v2)?|cublasLt\w+Create|cudnnCreate(\w+Descriptor)?",
    r"ncclCommInitRank\w*|cusolverDnCreate(Params|\w+Info)?|cusparseSp(SM|SV)_createDescr",
    r"cusparseCreate((Const)?(Coo|Csr|Csc|Bsr|DnMat|DnVec)|MatDescr|\w+Info)?",
)
_DESTROYING = (
    r"cublas(Lt)?Destroy(_v2)?|cublasLt\w+Destroy|cudnn(Backend)?Destroy(\w*Descriptor)?",
    r"cu(solverDn|sparse)Destroy\w*|cusparseSp(SM|SV)_destroyDescr",
)
# One kernel, on the stream of the handle that comes first.
_LAUNCHING = (
    r"cublas([SDCZH](gemm|gemv|dot|trsm|getrf|getrs|geqrf|gels)|Gemm|Dot)\w*",
    r"cudnn(BackendExecute|BatchNormalization\w+|SpatialTf\w+|RNN(Forward|Backward\w+))",
    r"cusolverDn[SDCZX](potr|getr|geqrf|ges?vd|geev|[a-z]{2}[gm]qr|sy|he)[A-Za-z]*",
    r"cusparse(SpMM|SpMV|SDDMM|Sp(SM|SV)_(analysis|solve)|[SDCZ]bsrm[mv]|CreateIdentityPermutation)",
    r"cusparse(Xcoo2csr|Xcsr2coo|Xcoosort(ByRow|ByColumn)|Xcsrsort|Csr2cscEx2)",
)
_ON_A_STREAM = (r"cu(solverDn|sparse)SetStream",)
# The parameters in which cuSOLVER and cuSPARSE give the size of a workspace.
_SIZE = re.compile(
    r"(int|size_t)\s*\*\s*(\w*(lwork|workspaceInBytes|bufferSize)\w*)", re.IGNORECASE
)
_SIZING = re.compile(r"\b(cus(?:olverDn|parse)\w+_bufferSize\w*)\s*\(([^()]+)\)\s*;")
_BODIES = {
    _LEFT_ALONE: "",
    _HARMLESS: "return 0;",
    _REFUSED: "return 15;",
    _CREATING: "return gpu_new_object(first);",
    _DESTROYING: "return free(first), 0;",
    _LAUNCHING: "return gpu_launch(__func__, ((struct object *)first)->stream);",
    _ON_A_STREAM: "return ((struct object *)first)->stream = second, 0;",
}


def stubs(names: Iterable[str], headers: str) -> str:
    """C source. Each function is weak, so that one in `native/` takes its place."""
    patterns = {re.compile("|".join(group)): body for group, body in _BODIES.items()}
    lines = ["#include <stdlib.h>", '#include "gpu.h"']
    sizing = dict(_SIZING.findall(headers))
    lines += starmap(_workspace_size, sizing.items())
    for name in sorted({*names, *NVML} - sizing.keys()):
        bodies = (body for pattern, body in patterns.items() if pattern.fullmatch(name))
        if body := next(bodies, "return gpu_unmodelled(__func__);"):
            lines.append(
                f"__attribute__((weak)) int {name}(void *first, void *second) {{ {body} }}"
            )
    return "\n".join(lines) + "\n"


def _workspace_size(name: str, parameters: str) -> str:
    """The real size is not published, so it is 1. Floats are passed in other registers."""
    listed = [
        each for each in parameters.split(",") if not re.match(r"\s*(float|double)\s+\w", each)
    ]
    sizes = ((number, _SIZE.search(each)) for number, each in enumerate(listed))
    body = "".join(f"*({size[1]} *)p{number} = 1; " for number, size in sizes if size)
    declared = ", ".join(f"void *p{number}" for number in range(len(listed)))
    return f"int {name}({declared}) {{ {body}return 0; }}"
