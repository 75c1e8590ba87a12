// What the parts of the stand-in share. Python calls the functions that are marked so.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "kinds.h"  // Written by the launcher, from records.py.

#ifdef __cplusplus
extern "C" {
#endif

// records.py says what `size` and `detail` hold for each kind.
struct record {
  int64_t kind, graph, stream, size, detail;
  const char *call;
};

struct chip {
  int count, major, minor, multiprocessors;
  // `capacity` is the part of its memory that torch can allocate.
  size_t memory, capacity, cache, bandwidth;
  char name[128];
};

// A library's handle or descriptor. Each kind of object uses only a few of the fields.
struct object {
  void *stream;
  int type, mode, dimensions, element_size;
  int64_t sizes[8], strides[8], workspace;
};

// The outermost op of torch that this thread is in, and how many kernels and copies it has queued.
extern __thread const char *gpu_op;
extern __thread uint64_t gpu_queued;
// Whether the innermost op is one of torch's own.
extern __thread int gpu_in_aten;
// Gets a Triton kernel's code, its grid with a block's threads, and its arguments. Returns the number
// of that launch from 1, and gives the bytes that it reads and that no recent kernel has used.
extern int64_t (*gpu_on_triton)(const char *code, const int64_t *shape, void **arguments, int64_t *cold);
// Gets each record, once the hooks are loaded.
extern void (*gpu_on_record)(struct record);
// The number of the CUDA graph that is being captured, or 0.
extern uint32_t gpu_capturing;
// The bytes in torch's live tensors, and a function to call before memory is first reserved.
extern size_t gpu_allocated;
extern void (*gpu_on_first_reserve)(void);
// Gets each allocation from CUDA's own pool, and each free with a negative size.
extern void (*gpu_on_pooled)(void *start, int64_t bytes);

const struct chip *gpu_chip(void);
void gpu_record(enum kind kind, const char *call, const void *stream, uint64_t size, uint64_t detail);
int gpu_launch(const char *call, const void *stream);
int gpu_launch_grid(const char *call, const void *stream, uint64_t size, int64_t detail);
int gpu_unmodelled(const char *call);
int gpu_fail(int error);
int gpu_current_device(void);
void *gpu_new_handle(void);
int gpu_new_object(void **object);
void gpu_allocation_ended(void);
void gpu_queue_on(const void *stream);

// For Python.
void gpu_mute(int mute);
void gpu_zero(void *start, size_t bytes);

#ifdef __cplusplus
}
#endif
