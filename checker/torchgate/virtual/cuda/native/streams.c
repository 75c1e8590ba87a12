// Streams, events and CUDA graphs. Nothing is ever pending, since nothing runs.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

// Whatever is timed takes this long, so an autotuner takes its first choice, and soon.
#define ELAPSED_MILLISECONDS 25

enum { MOST_CAPTURED_STREAMS = 64 };

uint32_t gpu_capturing;

// For each stream of the capture, and each event that it has recorded: how much of each stream's work
// comes before it. The stream that began the capture is the first.
static struct point {
  const void *handle;
  uint32_t after[MOST_CAPTURED_STREAMS];
} streams[MOST_CAPTURED_STREAMS], *events;
static size_t stream_count, event_count;
// The mode of this thread's capture, from 1. Other threads, such as NCCL's watchdog, are not held to it.
static __thread int is_capturing_thread;
static __thread enum cudaStreamCaptureMode thread_mode;

static struct point *find(struct point *points, size_t count, const void *handle) {
  while (is_capturing_thread && count--)
    if (points[count].handle == handle) return points + count;
  return NULL;
}

void gpu_queue_on(const void *stream) {
  struct point *own = find(streams, stream_count, stream);
  if (own) own->after[own - streams]++;
}

static void capture_event(const void *event, const void *stream) {
  struct point *own = find(streams, stream_count, stream);
  if (!own) return;
  if (!(events = realloc(events, ++event_count * sizeof *events))) abort();
  events[event_count - 1] = *own, events[event_count - 1].handle = event;
}

static void capture_wait(const void *stream, const void *event) {
  struct point *recorded = find(events, event_count, event), *own = find(streams, stream_count, stream);
  if (!recorded || (!own && stream_count == MOST_CAPTURED_STREAMS)) return;
  if (!own) *(own = streams + stream_count++) = (struct point){stream};
  for (size_t n = 0; n < stream_count; n++)
    if (recorded->after[n] > own->after[n]) own->after[n] = recorded->after[n];
}

// Whether the host may wait for an event or a stream, or ask about it.
static cudaError_t may_ask(const void *handle) {
  if (find(events, event_count, handle)) return gpu_fail(cudaErrorCapturedEvent);
  int is_strict = is_capturing_thread == 1 + cudaStreamCaptureModeGlobal ||
                  is_capturing_thread == 1 + cudaStreamCaptureModeThreadLocal;
  int is_refused = find(streams, stream_count, handle) || (is_strict && thread_mode != cudaStreamCaptureModeRelaxed);
  return is_refused ? gpu_fail(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return may_ask(event); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return may_ask(stream); }
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
  enum cudaStreamCaptureMode before = thread_mode;
  return thread_mode = *mode, *mode = before, 0;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return *stream = gpu_new_handle(), 0; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamGetPriority(cudaStream_t stream, int *priority) { return *priority = 0, 0; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -5, 0; }

static cudaError_t wait_for(const char *call, const void *stream, const void *event) {
  gpu_record(SYNC, call, stream, 0, (uintptr_t)event);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream && gpu_capturing ? gpu_fail(cudaErrorStreamCaptureUnsupported) : wait_for(__func__, stream, NULL);
}
cudaError_t cudaDeviceSynchronize(void) {
  return gpu_capturing ? gpu_fail(cudaErrorStreamCaptureUnsupported) : wait_for(__func__, NULL, NULL);
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return may_ask(event) ?: wait_for(__func__, NULL, event); }
CUresult cuStreamSynchronize(CUstream stream) { return (int)cudaStreamSynchronize(stream); }
CUresult cuCtxSynchronize(void) { return (int)cudaDeviceSynchronize(); }

cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = gpu_new_handle(), 0; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return cudaEventCreate(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  capture_event(event, stream);
  return gpu_record(EVENT, __func__, stream, 0, (uintptr_t)event), 0;
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  capture_wait(stream, event);
  return gpu_record(WAIT, __func__, stream, 0, (uintptr_t)event), 0;
}

// Inside a convolution, only the search for the fastest of cuDNN's plans times anything.
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (gpu_op && strstr(gpu_op, "convolution")) gpu_record(SEARCH, __func__, NULL, 0, 0);
  *milliseconds = ELAPSED_MILLISECONDS;
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) { return function(data), 0; }
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void *data, unsigned flags) {
  return function(stream, cudaSuccess, data), 0;
}

// A graph and its executable are both its number. Every stream but the default one joins a capture.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  static uint32_t graphs;
  if (gpu_capturing) return gpu_unmodelled("a capture inside another");
  gpu_capturing = ++graphs, is_capturing_thread = 1 + mode;
  streams[0] = (struct point){stream}, stream_count = 1, event_count = 0;
  gpu_record(CAPTURE, __func__, stream, 0, gpu_capturing);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  *graph = (cudaGraph_t)(uintptr_t)gpu_capturing;
  gpu_capturing = is_capturing_thread = 0;
  for (size_t n = 1; n < stream_count; n++)
    if (streams[0].after[n] < streams[n].after[n]) return gpu_fail(cudaErrorStreamCaptureUnjoined);
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  *status = stream && gpu_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph, const cudaGraphNode_t **last,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *count) {
  if (id) *id = gpu_capturing;
  if (graph) *graph = (cudaGraph_t)(uintptr_t)gpu_capturing;
  if (count) *count = 0;
  return cudaStreamIsCapturing(stream, status);
}

// torch asks only for the number, to warn of an empty graph.
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  return nodes ? gpu_unmodelled(__func__) : (*count = 1, 0);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
  return *executable = (cudaGraphExec_t)graph, 0;
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return gpu_record(REPLAY, __func__, stream, 0, (uintptr_t)executable), 0;
}
