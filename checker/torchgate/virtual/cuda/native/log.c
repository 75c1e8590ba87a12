// The log of what was asked of the GPU, and the calls to Python that empty it.
#include <pthread.h>
#include <stdlib.h>

#include "gpu.h"

enum { MOST_RECORDS = 1 << 17, NOT_SUPPORTED = 801 };

__thread const char *gpu_op;
__thread uint64_t gpu_queued;
int gpu_urgent;
static __thread int muted;
// Set by Python: a bit for each kind of record whose line it wants to know, outside and inside an op.
uint32_t gpu_urgent_kinds[2];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log {
  struct record *records;
  size_t length, room;
} filling, taken;
static int (*read_log)(void *);
static int (*schedule)(int (*)(void *), void *);
static int scheduled;
static pthread_t main_thread;

static void acquire(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }

void gpu_listen(int (*reader)(void *), int (*scheduler)(int (*)(void *), void *)) {
  read_log = reader, schedule = scheduler, main_thread = pthread_self();
  pthread_atfork(acquire, release, release);
}

void gpu_call_python(void) {
  if (gpu_urgent && read_log) read_log(NULL);
}

// No second call is scheduled while one runs. Under a profiler, Python 3.11 would spin on it.
static int run_scheduled(void *unused) {
  gpu_call_python();
  acquire();
  scheduled = 0;
  release();
  return 0;
}

void gpu_record(enum kind kind, const char *call, const void *stream, uint64_t size, uint64_t detail) {
  if (muted) return;
  acquire();
  if (filling.length == filling.room) {
    filling.room = 2 * filling.room + 1024;
    if (!(filling.records = realloc(filling.records, filling.room * sizeof(struct record)))) abort();
  }
  filling.records[filling.length++] =
      (struct record){kind, stream ? gpu_capturing : 0, (uintptr_t)stream, size, detail, call, gpu_op};
  int is_urgent = (gpu_urgent_kinds[gpu_op != NULL] >> kind & 1) || filling.length > MOST_RECORDS;
  release();
  if (is_urgent) gpu_hurry();
}

// While muted, this thread's calls are not the program's.
void gpu_mute(int mute) { muted = mute; }

// The caller may hold one of torch's locks, so Python runs only once it has returned. Inside an op
// that is the hook's job. A scheduled call runs on the main thread, so others leave it to their next op.
void gpu_hurry(void) {
  acquire();
  gpu_urgent = 1;
  if (!gpu_op && schedule && !scheduled && pthread_equal(pthread_self(), main_thread))
    scheduled = !schedule(run_scheduled, NULL);
  release();
}

// The records stay valid until the next call.
size_t gpu_take_log(struct record **records) {
  acquire();
  struct log full = filling;
  filling = taken, taken = full;
  filling.length = 0, gpu_urgent = 0;
  release();
  *records = full.records;
  return full.length;
}

int gpu_launch_threads(const char *call, const void *stream, uint64_t threads) {
  gpu_queued++;
  gpu_record(KERNEL, call, stream, threads, 0);
  return 0;
}

int gpu_launch(const char *call, const void *stream) { return gpu_launch_threads(call, stream, 0); }

int gpu_unmodelled(const char *call) {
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
