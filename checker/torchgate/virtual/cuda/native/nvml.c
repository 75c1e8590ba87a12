// NVML's queries, which would otherwise find the machine's real GPUs. A device's handle is its number from 1.
// The wheels have no header for NVML, so its structures are written out by their fields' places.
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "gpu.h"

enum { INVALID_ARGUMENT = 2 };

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = gpu_chip()->count, 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = CUDART_VERSION, 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return *version = CUDART_VERSION, 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned length) {
  return snprintf(text, length, "%d.0", CUDART_VERSION >= 13000 ? 580 : 570), 0;
}
const char *nvmlErrorString(int error) { return "the virtual GPU does not answer this query"; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) {
  return index < gpu_chip()->count ? (*device = index + 1, 0) : INVALID_ARGUMENT;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, uintptr_t *device) { return *device = 1, 0; }
int nvmlDeviceGetHandleByUUID(const char *id, uintptr_t *device) { return *device = 1, 0; }
int nvmlDeviceGetIndex(uintptr_t device, unsigned *index) { return *index = device - 1, 0; }
int nvmlDeviceGetName(uintptr_t device, char *text, unsigned length) {
  return snprintf(text, length, "%s", gpu_chip()->name), 0;
}
int nvmlDeviceGetUUID(uintptr_t device, char *text, unsigned length) {
  return snprintf(text, length, "GPU-00000000-0000-0000-0000-%012x", (unsigned)device - 1), 0;
}
int nvmlDeviceGetCudaComputeCapability(uintptr_t device, int *major, int *minor) {
  return *major = gpu_chip()->major, *minor = gpu_chip()->minor, 0;
}
int nvmlDeviceGetComputeRunningProcesses(uintptr_t device, unsigned *count, void *processes) { return *count = 0, 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, void *processes) { return *count = 0, 0; }

// The total, the free and the used bytes.
int nvmlDeviceGetMemoryInfo(uintptr_t device, size_t bytes[3]) {
  cudaMemGetInfo(&bytes[1], &bytes[0]);
  return bytes[2] = bytes[0] - bytes[1], 0;
}
// A version, and then the total, the driver's, the free and the used bytes.
int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, size_t bytes[5]) {
  nvmlDeviceGetMemoryInfo(device, bytes + 2);
  return bytes[1] = bytes[2], bytes[2] = 0, 0;
}

// A program only logs these.
int nvmlDeviceGetUtilizationRates(uintptr_t device, unsigned percents[2]) { return percents[0] = percents[1] = 0, 0; }
int nvmlDeviceGetTemperature(uintptr_t device, int sensor, unsigned *degrees) { return *degrees = 0, 0; }
int nvmlDeviceGetPowerUsage(uintptr_t device, unsigned *milliwatts) { return *milliwatts = 0, 0; }
int nvmlDeviceGetClockInfo(uintptr_t device, int clock, unsigned *megahertz) { return *megahertz = 1700, 0; }
int nvmlDeviceGetMaxClockInfo(uintptr_t device, int clock, unsigned *megahertz) { return *megahertz = 1700, 0; }
