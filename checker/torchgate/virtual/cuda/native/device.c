// What the GPU says about itself, through the runtime and the driver.
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

#define ATTRIBUTE(name) CU_DEVICE_ATTRIBUTE_##name
enum { KIB = 1024, BUS_BITS = 4096 };

static __thread int current;
static __thread cudaError_t last_error;

// One Python imports torch for all chips, and each of its forks then names its own.
const struct chip *gpu_chip(void) {
  static struct chip chip;
  const char *text = chip.count ? NULL : getenv("TORCHGATE_GPU");
  if (text)
    sscanf(text, "%d %d %d %d %zu %zu %zu %zu %127[^\n]", &chip.count, &chip.major, &chip.minor,
           &chip.multiprocessors, &chip.memory, &chip.capacity, &chip.cache, &chip.bandwidth, chip.name);
  return &chip;
}

// The limits of each compute capability are those of CUDA's programming guide.
static int attribute(int which) {
  const struct chip *chip = gpu_chip();
  int data_centre = chip->minor == 0 && chip->major <= 10, turing = chip->major == 7 && !data_centre;
  int shared = chip->major == 7 ? (turing ? 64 : 96) : !data_centre ? 100 : chip->major == 8 ? 164 : 228;
  int kept_shared = chip->major >= 8;
  switch (which) {
    case ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR): return chip->major;
    case ATTRIBUTE(COMPUTE_CAPABILITY_MINOR): return chip->minor;
    case ATTRIBUTE(MULTIPROCESSOR_COUNT): return chip->multiprocessors;
    case ATTRIBUTE(L2_CACHE_SIZE): return chip->cache;
    case ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH): return BUS_BITS;
    case ATTRIBUTE(MEMORY_CLOCK_RATE): return chip->bandwidth / (2 * BUS_BITS / 8) / 1000;
    case ATTRIBUTE(CLOCK_RATE): return 1700000;
    case ATTRIBUTE(WARP_SIZE): return 32;
    case ATTRIBUTE(MAX_THREADS_PER_BLOCK):
    case ATTRIBUTE(MAX_BLOCK_DIM_X):
    case ATTRIBUTE(MAX_BLOCK_DIM_Y): return 1024;
    case ATTRIBUTE(MAX_BLOCK_DIM_Z): return 64;
    case ATTRIBUTE(MAX_GRID_DIM_X):
    case ATTRIBUTE(MAX_PITCH): return INT32_MAX;
    case ATTRIBUTE(MAX_GRID_DIM_Y):
    case ATTRIBUTE(MAX_GRID_DIM_Z): return UINT16_MAX;
    case ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR): return data_centre ? 2048 : turing ? 1024 : 1536;
    case ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR): return data_centre ? 32 : 16;
    case ATTRIBUTE(MAX_REGISTERS_PER_BLOCK):
    case ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR):
    case ATTRIBUTE(TOTAL_CONSTANT_MEMORY): return 64 * KIB;
    case ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK): return 48 * KIB;
    case ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR): return shared * KIB;
    case ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN): return (shared - kept_shared) * KIB;
    case ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK): return kept_shared * KIB;
    case ATTRIBUTE(TEXTURE_ALIGNMENT): return 512;
    case ATTRIBUTE(CLUSTER_LAUNCH): return chip->major >= 9;
    case ATTRIBUTE(UNIFIED_ADDRESSING):
    case ATTRIBUTE(CONCURRENT_KERNELS):
    case ATTRIBUTE(CAN_MAP_HOST_MEMORY):
    case ATTRIBUTE(COOPERATIVE_LAUNCH):
    case ATTRIBUTE(MANAGED_MEMORY):
    case ATTRIBUTE(CONCURRENT_MANAGED_ACCESS):
    case ATTRIBUTE(MEMORY_POOLS_SUPPORTED):
    case ATTRIBUTE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED): return 1;
    default: return 0;  // A feature that it lacks.
  }
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  if (device < 0 || device >= gpu_chip()->count) return gpu_fail(cudaErrorInvalidDevice);
  *properties = (struct cudaDeviceProp){
      .totalGlobalMem = gpu_chip()->memory,
      .major = attribute(ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR)),
      .minor = attribute(ATTRIBUTE(COMPUTE_CAPABILITY_MINOR)),
      .multiProcessorCount = attribute(ATTRIBUTE(MULTIPROCESSOR_COUNT)),
      .l2CacheSize = attribute(ATTRIBUTE(L2_CACHE_SIZE)),
      .memoryBusWidth = BUS_BITS,
      .warpSize = attribute(ATTRIBUTE(WARP_SIZE)),
      .maxThreadsPerBlock = attribute(ATTRIBUTE(MAX_THREADS_PER_BLOCK)),
      .maxThreadsPerMultiProcessor = attribute(ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR)),
      .maxBlocksPerMultiProcessor = attribute(ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR)),
      .regsPerBlock = attribute(ATTRIBUTE(MAX_REGISTERS_PER_BLOCK)),
      .regsPerMultiprocessor = attribute(ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR)),
      .totalConstMem = attribute(ATTRIBUTE(TOTAL_CONSTANT_MEMORY)),
      .sharedMemPerBlock = attribute(ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK)),
      .sharedMemPerMultiprocessor = attribute(ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)),
      .sharedMemPerBlockOptin = attribute(ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)),
      .reservedSharedMemPerBlock = attribute(ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK)),
      .textureAlignment = attribute(ATTRIBUTE(TEXTURE_ALIGNMENT)),
      .clusterLaunch = attribute(ATTRIBUTE(CLUSTER_LAUNCH)),
      .unifiedAddressing = 1,
      .concurrentKernels = 1,
      .canMapHostMemory = 1,
      .cooperativeLaunch = 1,
      .managedMemory = 1,
      .concurrentManagedAccess = 1,
      .memoryPoolsSupported = 1,
      .pciBusID = device,
  };
  strcpy(properties->name, gpu_chip()->name);
  for (int axis = 0; axis < 3; axis++) {
    properties->maxThreadsDim[axis] = attribute(ATTRIBUTE(MAX_BLOCK_DIM_X) + axis);
    properties->maxGridSize[axis] = attribute(ATTRIBUTE(MAX_GRID_DIM_X) + axis);
  }
  return cudaSuccess;
}

int gpu_current_device(void) { return current; }
int gpu_fail(int error) { return last_error = error; }

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= gpu_chip()->count) return gpu_fail(cudaErrorInvalidDevice);
  current = device;
  return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

// The real functions would start the driver.
const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "an argument is not valid";
    case cudaErrorInvalidDevice: return "there is no such device";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorCapturedEvent: return "this is not allowed while a CUDA graph is captured";
    case cudaErrorStreamCaptureUnjoined: return "a stream that joined the capture of a CUDA graph was never waited for";
    default: return "the virtual GPU does not model this call";
  }
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device) {
  snprintf(id, length, "0000:%02x:00.0", device);
  return cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetDevice(int *device) { return *device = current, 0; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = gpu_chip()->count, 0; }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 0, 0; }
// The runtime numbers its attributes as the driver does.
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device) {
  return *value = attribute(which), 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  return *value = attribute(which), 0;
}
CUresult cuDriverGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
CUresult cuDeviceGet(CUdevice *device, int number) { return *device = number, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = gpu_chip()->count, 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = current, 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)gpu_chip(), 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return cuCtxGetCurrent(context); }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return *value = 0, 0; }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  return *flags = 0, *active = device == current, 0;
}
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = cudaGetErrorString((int)error), 0; }
CUresult cuGetErrorName(CUresult error, const char **name) { return *name = cudaGetErrorName((int)error), 0; }

// A caller that asks by name means the function's latest version.
// NVRTC asks for the driver's private cache, and compiles without it. A copy of CUDA's runtime that
// is linked into an extension asks too, and cannot work without.
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
  Dl_info caller;
  int is_nvrtc = dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libnvrtc");
  return is_nvrtc ? CUDA_ERROR_NOT_SUPPORTED : gpu_unmodelled(__func__);
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  void *self = dlopen("libcuda.so.1", RTLD_NOW);
  char second[200];
  snprintf(second, sizeof second, "%s_v2", name);
  // CUDA 13 added second versions of these beside the first, and not in their place.
  int keeps_first = !strcmp(name, "cuCtxGetDevice") || !strcmp(name, "cuCtxSynchronize");
  if (keeps_first || !(*function = dlsym(self, second))) *function = dlsym(self, name);
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status) {
  return (int)cuGetProcAddress(name, function, CUDA_VERSION, flags, (void *)status);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
