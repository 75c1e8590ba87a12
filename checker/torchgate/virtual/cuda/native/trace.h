// The trace: rows of numbers, each distinct row once, and the order in which they came.
// records.py gives the rows' layouts.
#pragma once
#include <pthread.h>

#include <mutex>
#include <unordered_map>
#include <vector>

#include "gpu.h"
#include "places.h"

extern "C" {
// About how much Python has yet to take: one for each entry, and one for each MiB downloaded.
uint64_t gpu_backlog;
// So far: the calls of CUDA, and the allocations and releases.
uint64_t gpu_calls, gpu_memory_calls;
// Set by Python: the number of the step from 1.
int64_t gpu_step;
}

namespace trace {

using Row = c10::SmallVector<int64_t, 64>;
constexpr int UNKNOWN_PLACE = -1;

// Equal launches are counted together.
struct Calls {
  std::vector<std::pair<record, int64_t>> all;

  static bool commutes(int64_t kind) { return kind == KERNEL || kind == COPY || kind == FILL || kind == RELEASE; }

  void add(const record &call) {
    constexpr size_t MOST_COMPARED = 16;
    for (size_t n = all.size(); commutes(call.kind) && n-- && n + MOST_COMPARED >= all.size();) {
      if (!commutes(all[n].first.kind)) break;
      if (!memcmp(&all[n].first, &call, sizeof call)) return void(all[n].second++);
    }
    all.emplace_back(call, 1);
  }

  void move_to(Row &row) {
    for (auto &[call, times] : all)
      row.append({call.kind, call.graph, call.stream, call.size, call.detail, (intptr_t)call.call, times});
    all.clear();
  }
};

// What is known of the storage at an address.
struct Storage {
  // The op that made it, and a hash of what it holds if that is constant.
  const char *op;
  int64_t place, recipe;
  // The count of ops with kernels when it was last used.
  int64_t used = -MAX_AGE;
  // Its allocation's place, bytes and step.
  int64_t owner, size, step;
};

// Python is never called while `lock` is held. These outlive every tensor, so are never destroyed.
inline bool is_on;
inline pthread_t main_thread;
inline auto &lock = *new std::mutex;
inline auto &numbers = *new std::unordered_map<uint64_t, uint32_t>;
inline auto &rows = *new std::vector<int64_t>;
inline auto &order = *new std::vector<uint32_t>;
inline auto &storages = *new std::unordered_map<const void *, Storage>;
// For each of CUDA's events, how many had been recorded when it last was.
inline auto &events = *new std::unordered_map<int64_t, int64_t>;
inline int64_t events_recorded;
// Records that wait for their place, or behind one that does.
inline auto &waiting = *new std::vector<std::pair<record, int>>;
inline bool is_scheduled;
// Python hears of these records at once.
inline void (*notify)(int kind, int64_t size, int64_t detail, const char *call, const char *op);
inline auto &urgent = *new std::vector<std::pair<record, const char *>>;

// The place of the op that this thread is in, and what that has asked of CUDA.
inline thread_local int op_place = UNKNOWN_PLACE;
inline thread_local Calls op_calls;
// Of what a compiler does, such as timing a kernel, only its memory is recorded.
inline thread_local int compiling;

inline void append(const Row &row) {
  uint64_t hash = 1;
  for (int64_t each : row) hash = places::mix(hash, each);
  auto [found, is_new] = numbers.try_emplace(hash, numbers.size());
  if (is_new) rows.push_back(row.size()), rows.insert(rows.end(), row.begin(), row.end());
  order.push_back(found->second), gpu_backlog++;
}

inline bool is_memory(int64_t kind) { return kind == ALLOCATE || kind == FREE || kind == RESERVE; }

inline void append_memory(const record &change, int place) {
  if (change.kind == RESERVE) return append({MEMORY_ROW, 0, change.size, 1});
  Storage &storage = storages[(void *)change.detail];
  if (change.kind == ALLOCATE) storage = {nullptr, 0, 0, storage.used, place, change.size, gpu_step};
  if (storage.size) append({MEMORY_ROW, storage.owner, change.kind == FREE ? -storage.size : storage.size, 0});
  if (change.kind == FREE) storage.size = 0;
}

// Gives the waiting records their place. The caller must hold none of torch's locks.
inline void settle(int place = UNKNOWN_PLACE) {
  std::unique_lock<std::mutex> guard(lock);
  if (waiting.empty() && urgent.empty()) return;
  if (place == UNKNOWN_PLACE) guard.unlock(), place = places::here(), guard.lock();
  Calls direct;
  for (auto &[each, own] : std::exchange(waiting, {}))
    is_memory(each.kind) ? append_memory(each, own == UNKNOWN_PLACE ? place : own) : direct.add(each);
  Row row{DIRECT_ROW, place};
  if (!direct.all.empty()) direct.move_to(row), append(row);
  auto told = std::exchange(urgent, {});
  guard.unlock();
  for (auto &[each, op] : told) notify(each.kind, each.size, each.detail, each.call, op);
}

// Python runs this as soon as the call that it is in returns. No second one is scheduled meanwhile,
// since under a profiler Python 3.11 would spin on it.
inline int settle_scheduled(void *) {
  if (is_on) settle();
  is_scheduled = false;
  return 0;
}

// The caller may hold one of torch's locks. Another thread's records wait for the next op.
inline void add(record call) {
  if (!is_on) return;
  int64_t kind = call.kind;
  if (kind == RELEASE) add({RESERVE, 0, 0, -std::exchange(call.size, 0)});
  if (compiling && !is_memory(kind) && kind < OUT_OF_MEMORY) return;
  std::lock_guard<std::mutex> guard(lock);
  if (kind == EVENT) events[std::exchange(call.detail, 0)] = ++events_recorded;
  if ((kind == WAIT || kind == SYNC) && call.detail)
    call.detail = events.count(call.detail) ? events_recorded - events[call.detail] + 1 : INT32_MAX;
  (is_memory(kind) ? gpu_memory_calls : gpu_calls)++;
  if (kind == DOWNLOAD) gpu_backlog += call.size >> 20;
  if (kind == REPLAY || kind >= OUT_OF_MEMORY) urgent.emplace_back(call, gpu_op);

  bool in_op = op_place != UNKNOWN_PLACE;
  if (is_memory(kind) && waiting.empty() && (in_op || kind != ALLOCATE)) return append_memory(call, op_place);
  if (kind < OUT_OF_MEMORY) in_op && !is_memory(kind) ? op_calls.add(call) : void(waiting.emplace_back(call, op_place));
  if (!in_op && !is_scheduled && pthread_equal(pthread_self(), main_thread))
    is_scheduled = !Py_AddPendingCall(settle_scheduled, nullptr);
}

}  // namespace trace

// For Python.
extern "C" {

// A process that is forked from now on, such as a DataLoader's worker, records nothing.
void gpu_start_trace(decltype(places::ask_python) ask, decltype(trace::notify) notify, void *module_call) {
  places::ask_python = ask, places::module_call = module_call, trace::notify = notify;
  trace::main_thread = pthread_self(), trace::is_on = true, gpu_on_record = trace::add;
  pthread_atfork(nullptr, nullptr, [] { trace::is_on = false; });
}

void gpu_compiling(int change) { trace::compiling += change; }

void gpu_settle() { trace::settle(); }

// Gives the address and the bytes of the new rows, and those of the order. They last until the next call.
void gpu_take_trace(int64_t *out) {
  static std::vector<int64_t> rows;
  static std::vector<uint32_t> order;
  std::lock_guard<std::mutex> guard(trace::lock);
  rows = std::exchange(trace::rows, {}), order = std::exchange(trace::order, {}), gpu_backlog = 0;
  out[0] = (intptr_t)rows.data(), out[1] = 8 * rows.size(), out[2] = (intptr_t)order.data(), out[3] = 4 * order.size();
}

// Gives the place, the bytes and the step of the allocation at an address.
void gpu_allocation(const void *address, int64_t *out) {
  trace::settle();
  std::lock_guard<std::mutex> guard(trace::lock);
  const trace::Storage &storage = trace::storages[address];
  out[0] = storage.owner, out[1] = storage.size, out[2] = storage.step;
}

int gpu_place_of_node(uint64_t number) { return places::of_node(number); }
}
