// Passes on what is asked of the GPU, and makes handles.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"

enum { NOT_SUPPORTED = 801 };

__thread const char *gpu_op;
__thread uint64_t gpu_queued;
__thread int gpu_in_aten;
void (*gpu_on_record)(struct record);
int64_t (*gpu_on_triton)(const char *, const int64_t *, void **, int64_t *);
static __thread int muted;

void gpu_record(enum kind kind, const char *call, const void *stream, uint64_t size, uint64_t detail) {
  if (gpu_capturing && kind <= FILL) gpu_queue_on(stream);
  if (gpu_on_record && !muted)
    gpu_on_record((struct record){kind, stream ? gpu_capturing : 0, (intptr_t)stream, size, detail, call});
}

// While muted, this thread's calls are not the program's.
void gpu_mute(int mute) { muted = mute; }

int gpu_launch_grid(const char *call, const void *stream, uint64_t size, int64_t detail) {
  gpu_queued++;
  gpu_record(KERNEL, call, stream, size, detail);
  return 0;
}

int gpu_launch(const char *call, const void *stream) { return gpu_launch_grid(call, stream, 0, 0); }

static void print_stack(void) { raise(SIGUSR1); }

// A library may answer the error by ending the process, so the checker is told in its output too.
int gpu_unmodelled(const char *call) {
  static int is_told;
  if (gpu_on_record && !is_told++) fprintf(stderr, "\n%s%s\n", UNMODELLED_WORDS, call), atexit(print_stack);
  gpu_record(UNMODELLED, call, NULL, 0, 0);
  return NOT_SUPPORTED;
}

// For streams, events and modules, of which only the identity matters.
void *gpu_new_handle(void) {
  static uintptr_t last = 0x100;
  return (void *)__atomic_add_fetch(&last, 0x10, __ATOMIC_RELAXED);
}

int gpu_new_object(void **object) {
  if (!(*object = calloc(1, sizeof(struct object)))) abort();
  return 0;
}
