// Kernels, whether nvcc, NVRTC or Triton compiled them, and those of cuBLAS and cuFFT.
#include <cublasLt.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cufftXt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

enum { THREADS = 1024, REGISTERS = 32, BLOCKS_AT_ONCE = 2, MOST_REGISTERED = 1 << 18 };

// nvcc turns `kernel<<<...>>>` into a push, a pop and a launch.
static __thread struct {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
} pushed;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed.grid = grid, pushed.block = block, pushed.shared = shared, pushed.stream = stream;
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
  return cudaSuccess;
}
void **__cudaRegisterFatBinary(void *binary) { return binary; }
cudaError_t __cudaGetKernel(const void **kernel, const void *function) { return *kernel = function, 0; }

// Libraries register their kernels as they are loaded, so an extension's come after torch's.
static struct registered {
  const void *function;
  const char *name;
} registered[MOST_REGISTERED];
static size_t registered_count;

void __cudaRegisterFunction(void **binary, const char *function, char *symbol, const char *name) {
  if (registered_count < MOST_REGISTERED) registered[registered_count++] = (struct registered){function, name};
}

// torch's own kernels are known by their op, and need no name.
static int launch(const char *call, const void *function, dim3 grid, dim3 block, cudaStream_t stream) {
  for (size_t n = gpu_in_aten ? 0 : registered_count; n--;)
    if (registered[n].function == function) call = registered[n].name, n = 0;
  uint64_t blocks = 1ull * grid.x * grid.y * grid.z;
  return gpu_launch_grid(call, stream, blocks * block.x * block.y * block.z, blocks);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
  return launch(__func__, function, grid, block, stream);
}
cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                                        size_t shared, cudaStream_t stream) {
  return launch(__func__, function, grid, block, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *given, const void *function, void **arguments) {
  return launch(__func__, function, given->gridDim, given->blockDim, given->stream);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
  int version = 10 * gpu_chip()->major + gpu_chip()->minor;
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = THREADS, .numRegs = REGISTERS, .ptxVersion = version, .binaryVersion = version};
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function, int threads,
                                                          size_t shared) {
  return *blocks = BLOCKS_AT_ONCE, 0;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *function, int threads,
                                                                   size_t shared, unsigned flags) {
  return *blocks = BLOCKS_AT_ONCE, 0;
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *function, const cudaLaunchConfig_t *launch) {
  return *clusters = gpu_chip()->multiprocessors / 2, 0;
}

// A module is the text that stands in for a Triton kernel's machine code, or else is empty.
struct function {
  const char *name, *code;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return *module = (CUmodule)strdup(strncmp(image, TRITON_MARK, strlen(TRITON_MARK)) ? "" : image), 0;
}
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
  return cuModuleLoadData(module, image);
}
CUresult cuModuleLoad(CUmodule *module, const char *path) {
  FILE *file = fopen(path, "r");
  char *image = NULL;
  size_t size;
  cuModuleLoadData(module, file && getdelim(&image, &size, 0, file) > 0 ? image : "");
  if (file) fclose(file);
  return free(image), 0;
}
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
  struct function *function = malloc(sizeof *function);
  *function = (struct function){strdup(name), (const char *)module};
  return *out = (CUfunction)function, 0;
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
  *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? THREADS : (which == CU_FUNC_ATTRIBUTE_NUM_REGS) * REGISTERS;
  return CUDA_SUCCESS;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads, size_t shared) {
  return *blocks = BLOCKS_AT_ONCE, 0;
}
CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function, const CUlaunchConfig *launch) {
  return *clusters = gpu_chip()->multiprocessors / 2, 0;
}
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **arguments,
                        void **extra) {
  struct function *own = (struct function *)function;
  uint64_t blocks = 1ull * grid_x * grid_y * grid_z, threads = block_x * block_y * block_z;
  int64_t shape[] = {grid_x, grid_y, grid_z, threads}, cold = 0;
  int64_t number = *own->code && gpu_on_triton ? gpu_on_triton(own->code, shape, arguments, &cold) : 0;
  return gpu_launch_grid(own->name, stream, number ? cold : blocks * threads, number ? -number : blocks);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *given, CUfunction function, void **arguments, void **extra) {
  return cuLaunchKernel(function, given->gridDimX, given->gridDimY, given->gridDimZ, given->blockDimX,
                        given->blockDimY, given->blockDimZ, 0, given->hStream, arguments, extra);
}

// cuBLAS takes its workspace from torch. Its routines are listed in calls.py.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  return ((struct object *)handle)->stream = stream, 0;
}
cublasStatus_t cublasGetStream_v2(cublasHandle_t handle, cudaStream_t *stream) {
  return *stream = ((struct object *)handle)->stream, 0;
}
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return ((struct object *)handle)->mode = mode, 0;
}
cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
  return *mode = ((struct object *)handle)->mode, 0;
}
cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t *mode) {
  return *mode = CUBLAS_POINTER_MODE_HOST, 0;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int *found) {
  memset(results, 0, sizeof *results);
  return *found = 1, 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t a_layout, const void *b,
                              cublasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t c_layout, void *d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t bytes,
                              cudaStream_t stream) {
  return gpu_launch(__func__, stream);
}

// torch sets a plan's stream just before it runs the plan.
static __thread cudaStream_t fft_stream;

cufftResult cufftCreate(cufftHandle *plan) { return *plan = 1, 0; }
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) { return fft_stream = stream, 0; }
cufftResult cufftXtExec(cufftHandle plan, void *input, void *output, int direction) {
  return gpu_launch(__func__, fft_stream);
}

// The workspace is an estimate: the least that cuFFT's manual gives, one complex copy of the batch.
cufftResult cufftXtMakePlanMany(cufftHandle plan, int rank, long long *sizes, long long *input_sizes,
                                long long input_stride, long long input_distance, cudaDataType input_type,
                                long long *output_sizes, long long output_stride, long long output_distance,
                                cudaDataType output_type, long long batch, size_t *workspace, cudaDataType type) {
  *workspace = batch * (type == CUDA_C_64F ? 16 : type == CUDA_C_32F ? 8 : 4);
  for (int axis = 0; axis < rank; axis++) *workspace *= sizes[axis];
  return CUFFT_SUCCESS;
}
