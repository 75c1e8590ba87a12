// NCCL, for rank 0 of a group whose other ranks do not exist.
#include <nccl.h>
#include <string.h>

#include "gpu.h"

// Set by Python before each collective, since a communicator that was split off cannot know it.
int gpu_group_size = 1, gpu_group_local = 1;
// For Python: how many ranks' values the collective has added up.
int gpu_summed_over;

static __thread int open_groups;
static __thread int launched;

// The calls between a group's start and its end share one kernel.
static ncclResult_t collective(const char *call, size_t count, ncclDataType_t type, cudaStream_t stream) {
  int wide = type == ncclInt64 || type == ncclUint64 || type == ncclFloat64;
  int single = type == ncclInt32 || type == ncclUint32 || type == ncclFloat32;
  int half = type == ncclFloat16 || type == ncclBfloat16;
  if (!launched) gpu_record(KERNEL, call, stream, 0, 0);
  launched = open_groups > 0;
  uint64_t group = gpu_group_size | (uint64_t)gpu_group_local << 32;
  gpu_record(COLLECTIVE, call, stream, count * (wide ? 8 : single ? 4 : half ? 2 : 1), group);
  return ncclSuccess;
}

static ncclResult_t reduction(const char *call, size_t count, ncclDataType_t type, ncclRedOp_t op,
                              cudaStream_t stream) {
  if (op == ncclSum) gpu_summed_over = gpu_group_size;
  return collective(call, count, type, stream);
}

ncclResult_t ncclGroupStart(void) { return open_groups++, 0; }
ncclResult_t ncclGroupEnd(void) { return launched &= --open_groups > 0, 0; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return memset(id, 0, sizeof *id), 0; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t *error) { return *error = ncclSuccess; }
ncclResult_t ncclCommCount(const ncclComm_t communicator, int *ranks) { return *ranks = gpu_group_size, 0; }
ncclResult_t ncclCommUserRank(const ncclComm_t communicator, int *rank) { return *rank = 0, 0; }
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *out, ncclConfig_t *config) {
  return *out = color == NCCL_SPLIT_NOCOLOR ? NULL : gpu_new_handle(), 0;
}
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t communicator) {
  return *op = ncclAvg, 0;
}

// The size is that of the whole array: after a gather, and before a scatter.
ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  return reduction(__func__, count, type, op, stream);
}
ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return collective(__func__, count * gpu_group_size, type, stream);
}
ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t communicator, cudaStream_t stream) {
  return reduction(__func__, count * gpu_group_size, type, op, stream);
}
ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                          cudaStream_t stream) {
  return collective(__func__, count * gpu_group_size, type, stream);
}
ncclResult_t ncclGather(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  return collective(__func__, count * gpu_group_size, type, stream);
}
ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t communicator, cudaStream_t stream) {
  return reduction(__func__, count, type, op, stream);
}
ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return collective(__func__, count, type, stream);
}
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t communicator,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}
ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return collective(__func__, count, type, stream);
}
ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return collective(__func__, count, type, stream);
}
