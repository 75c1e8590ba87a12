// Device memory is address space that only small tensors ever touch. Copies are logged, not made.
#define _GNU_SOURCE
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"

// torch's allocator prefers the lowest address, so addresses must come in one order in every run.
#define FIRST_ADDRESS ((char *)(1ull << 44))
#define GRANULE ((size_t)2 << 20)

size_t gpu_allocated;
void (*gpu_on_first_reserve)(void);
void (*gpu_on_pooled)(void *, int64_t);
// Set by Python: give whatever is asked for, to learn how much a job that does not fit needs.
int gpu_unlimited;

enum use { DEVICE, MANAGED, ADDRESSES_ONLY, PINNED, REGISTERED };
static struct range {
  char *start;
  size_t bytes;
  enum use use;
} *ranges;  // In the order of their addresses.
static size_t range_count, reserved, reserved_since_refusal;
static int refused;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

// The number of ranges that start at or before the address.
static size_t position(const void *address) {
  size_t low = 0, high = range_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (ranges[middle].start <= (char *)address) low = middle + 1;
    else high = middle;
  }
  return low;
}

static void insert(struct range range) {
  size_t at = position(range.start);
  if (!(ranges = realloc(ranges, ++range_count * sizeof range))) abort();
  memmove(ranges + at + 1, ranges + at, (range_count - 1 - at) * sizeof range);
  ranges[at] = range;
}

static size_t rounded(size_t bytes) { return (bytes / GRANULE + 1) * GRANULE; }

static cudaError_t map(void **out, size_t bytes, enum use use) {
  pthread_mutex_lock(&lock);
  char *wanted = use == PINNED ? NULL : FIRST_ADDRESS;
  for (size_t n = 0; wanted && n < range_count && ranges[n].start < wanted + rounded(bytes); n++)
    if (ranges[n].start >= wanted) wanted = ranges[n].start + rounded(ranges[n].bytes);
  *out = mmap(wanted, rounded(bytes), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*out != MAP_FAILED) insert((struct range){*out, bytes, use});
  pthread_mutex_unlock(&lock);
  if (*out == MAP_FAILED) {
    gpu_record(NO_ADDRESSES, "mmap", NULL, bytes, 0);
    return gpu_fail(cudaErrorMemoryAllocation);
  }
  madvise(*out, rounded(bytes), MADV_NOHUGEPAGE);
  return cudaSuccess;
}

static size_t unmap(void *start) {
  struct range range = {0};
  pthread_mutex_lock(&lock);
  size_t after = position(start);
  if (after && ranges[after - 1].start == start) {
    range = ranges[after - 1];
    memmove(ranges + after - 1, ranges + after, (range_count-- - after) * sizeof range);
    if (range.use != REGISTERED) munmap(start, rounded(range.bytes));
  }
  pthread_mutex_unlock(&lock);
  return range.bytes;
}

static enum cudaMemoryType type_of(const void *address) {
  enum cudaMemoryType type = cudaMemoryTypeUnregistered;
  pthread_mutex_lock(&lock);
  size_t after = position(address);
  if (after && (char *)address < ranges[after - 1].start + ranges[after - 1].bytes)
    type = ranges[after - 1].use >= PINNED ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  pthread_mutex_unlock(&lock);
  return type;
}

// A full GPU refuses, so that torch empties its cache and asks again. The second answer counts
// only the bytes in tensors, since how a real run fragments its memory is not certain.
static cudaError_t reserve(const char *call, size_t bytes) {
  if (gpu_current_device()) return gpu_unmodelled("an allocation on a second GPU");
  void (*first)(void) = __atomic_exchange_n(&gpu_on_first_reserve, NULL, __ATOMIC_SEQ_CST);
  if (first) first();
  size_t taken = refused || gpu_capturing ? gpu_allocated + reserved_since_refusal : reserved;
  if (!gpu_unlimited && taken + bytes > gpu_chip()->capacity) {
    refused = 1;
    return cudaErrorMemoryAllocation;
  }
  reserved += bytes, reserved_since_refusal += refused * bytes;
  gpu_record(RESERVE, call, NULL, bytes, 0);
  return cudaSuccess;
}

static void give_back(const char *call, size_t bytes) {
  reserved -= bytes, reserved_since_refusal = 0;
  gpu_record(RELEASE, call, NULL, bytes, 0);
}

void gpu_allocation_ended(void) { refused = 0, reserved_since_refusal = 0; }

// Whole pages go back to the system, and then read as zeros.
void gpu_zero(void *start, size_t bytes) {
  size_t page = getpagesize(), head = -(uintptr_t)start % page;
  size_t middle = bytes > head + 16 * page ? (bytes - head) / page * page : 0;
  if (middle && !madvise((char *)start + head, middle, MADV_DONTNEED)) {
    memset(start, 0, head);
    start = (char *)start + head + middle, bytes -= head + middle;
  }
  memset(start, 0, bytes);
}

cudaError_t cudaMalloc(void **out, size_t bytes) {
  cudaError_t error = reserve(__func__, bytes);
  return error ? gpu_fail(error) : map(out, bytes, DEVICE);
}

cudaError_t cudaFree(void *start) {
  if (start) give_back(__func__, unmap(start));
  return cudaSuccess;
}

// Managed memory goes to the host when the GPU is full, so it takes none of the GPU's for certain.
cudaError_t cudaMallocManaged(void **out, size_t bytes, unsigned flags) { return map(out, bytes, MANAGED); }

// The asynchronous allocator has one pool, which keeps what is freed until it is trimmed.
static size_t pool_size, pool_used, pool_most_used;

cudaError_t cudaMallocAsync(void **out, size_t bytes, cudaStream_t stream) {
  size_t more = pool_used + bytes > pool_size ? rounded(pool_used + bytes - pool_size) : 0;
  cudaError_t error = more ? reserve(__func__, more) : cudaSuccess;
  if (error) return gpu_record(OUT_OF_MEMORY, "", NULL, 0, 0), gpu_fail(error);
  if ((error = map(out, bytes, DEVICE))) return error;
  pool_size += more, pool_used += bytes;
  if (pool_used > pool_most_used) pool_most_used = pool_used;
  if (gpu_on_pooled) gpu_on_pooled(*out, bytes);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void **out, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return cudaMallocAsync(out, bytes, stream);
}

cudaError_t cudaFreeAsync(void *start, cudaStream_t stream) {
  size_t bytes = unmap(start);
  pool_used -= bytes < pool_used ? bytes : pool_used;
  if (gpu_on_pooled && bytes) gpu_on_pooled(start, -bytes);
  return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t least) {
  size_t kept = least > pool_used ? least : pool_used;
  if (kept < pool_size) give_back(__func__, pool_size - kept), pool_size = kept;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) { return *pool = (void *)&pool_size, 0; }
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device) { return cudaDeviceGetDefaultMemPool(pool, device); }
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value) {
  if (which < cudaMemPoolAttrReleaseThreshold) return *(int *)value = 1, 0;
  *(uint64_t *)value = which == cudaMemPoolAttrUsedMemCurrent ? pool_used
                       : which == cudaMemPoolAttrUsedMemHigh  ? pool_most_used
                                                              : pool_size;
  return cudaSuccess;
}

// What another rank shares is taken to be what this one does.
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *start) { return *(void **)handle = start, 0; }
cudaError_t cudaIpcOpenMemHandle(void **out, cudaIpcMemHandle_t handle, unsigned flags) {
  return *out = *(void **)&handle, 0;
}

// No kernel runs, so all of a library's variables on the device can share one place.
cudaError_t cudaGetSymbolAddress(void **out, const void *symbol) {
  static void *variables;
  cudaError_t error = variables ? cudaSuccess : map(&variables, GRANULE, MANAGED);
  return *out = variables, error;
}

cudaError_t cudaMemcpyToSymbolAsync(const void *symbol, const void *from, size_t bytes, size_t offset,
                                    enum cudaMemcpyKind kind, cudaStream_t stream) {
  void *to;
  return cudaGetSymbolAddress(&to, symbol) ?: cudaMemcpyAsync(to, from, bytes, kind, stream);
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *from, size_t bytes, size_t offset,
                               enum cudaMemcpyKind kind) {
  void *to;
  return cudaGetSymbolAddress(&to, symbol) ?: cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaHostGetDevicePointer(void **out, void *start, unsigned flags) { return *out = start, 0; }

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
  *total = gpu_chip()->memory;
  *available = reserved < gpu_chip()->capacity ? gpu_chip()->capacity - reserved : 0;
  return cudaSuccess;
}

// torch's expandable segments. A handle is the size of its memory.
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
  return *handle = bytes, (int)reserve(__func__, bytes);
}
CUresult cuMemRelease(CUmemGenericAllocationHandle handle) { return give_back(__func__, handle), 0; }
CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) { return gpu_zero((void *)start, bytes), 0; }
CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) { return unmap((void *)start), 0; }
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags) {
  // torch sizes a segment by the chip's memory, and opens another when that is full.
  return (int)map((void **)out, bytes, ADDRESSES_ONLY);
}
CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  return *bytes = GRANULE, 0;
}

cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned flags) { return map(out, bytes, PINNED); }
cudaError_t cudaMallocHost(void **out, size_t bytes) { return map(out, bytes, PINNED); }
cudaError_t cudaFreeHost(void *start) { return unmap(start), 0; }
cudaError_t cudaHostUnregister(void *start) { return unmap(start), 0; }
cudaError_t cudaHostRegister(void *start, size_t bytes, unsigned flags) {
  pthread_mutex_lock(&lock);
  insert((struct range){start, bytes, REGISTERED});
  pthread_mutex_unlock(&lock);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *address) {
  enum cudaMemoryType type = type_of(address);
  *attributes = (struct cudaPointerAttributes){
      .type = type,
      .devicePointer = type == cudaMemoryTypeUnregistered ? NULL : (void *)address,
      .hostPointer = type == cudaMemoryTypeDevice ? NULL : (void *)address,
  };
  return cudaSuccess;
}

// Triton asks this of each argument, to refuse a tensor that is on the host.
CUresult cuPointerGetAttribute(void *out, CUpointer_attribute which, CUdeviceptr address) {
  if (which != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return gpu_unmodelled(__func__);
  *(CUdeviceptr *)out = address;
  return type_of((void *)address) == cudaMemoryTypeUnregistered ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// Python gives values to the tensors that an op has written, once the op has returned.
static cudaError_t copy(const char *call, void *to, const void *from, size_t bytes, cudaStream_t stream) {
  enum cudaMemoryType source = type_of(from), target = type_of(to);
  gpu_queued++;
  if (source == cudaMemoryTypeDevice && target == cudaMemoryTypeDevice) {
    gpu_record(COPY, call, stream, bytes, 0);
  } else if (source == cudaMemoryTypeDevice) {
    gpu_zero(to, bytes);
    gpu_record(DOWNLOAD, call, stream, bytes, target == cudaMemoryTypeHost);
  } else if (target == cudaMemoryTypeDevice) {
    gpu_record(UPLOAD, call, stream, bytes, source == cudaMemoryTypeHost);
  } else {
    memmove(to, from, bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind, cudaStream_t stream) {
  return copy(__func__, to, from, bytes, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  copy(__func__, to, from, bytes, NULL);
  return kind == cudaMemcpyDeviceToDevice ? cudaSuccess : cudaStreamSynchronize(NULL);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t height, enum cudaMemcpyKind kind, cudaStream_t stream) {
  if (type_of(to) != cudaMemoryTypeDevice) return gpu_unmodelled(__func__);
  return copy(__func__, to, from, width * height, stream);
}

cudaError_t cudaMemsetAsync(void *start, int value, size_t bytes, cudaStream_t stream) {
  gpu_queued++;
  gpu_record(FILL, __func__, stream, bytes, 0);
  return cudaSuccess;
}

cudaError_t cudaMemset(void *start, int value, size_t bytes) { return cudaMemsetAsync(start, value, bytes, NULL); }
