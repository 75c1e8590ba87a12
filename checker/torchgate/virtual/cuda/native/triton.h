// Numbers the distinct launches of Triton kernels. Python reads the arguments of each new one.
#pragma once
#include "op_rows.h"

extern "C" {
// For Python: the number of the latest launch.
int64_t gpu_last_launch;
}

namespace triton {

// It gets what `gpu_on_triton` does, and returns the launch's number.
inline int64_t (*describe)(const char *code, const int64_t *shape, void **arguments);
inline auto &numbers = *new std::unordered_map<uint64_t, int64_t>;

// records.py says what the letters on the code's first line stand for.
inline int64_t number_of(const char *code, const int64_t *shape, void **arguments, int64_t *cold) {
  if (!trace::is_on || trace::compiling || !describe) return 0;
  std::unique_lock<std::mutex> guard(trace::lock);
  uint64_t key = (uintptr_t)code;
  for (int n = 0; n < 4; n++) key = places::mix(key, shape[n]);
  bool reads_values = false;
  int64_t now = ++op_rows::ops_with_kernels;
  void **argument = arguments;
  for (const char *kind = code + strlen(TRITON_MARK); *kind != '\n'; kind++, argument++) {
    int64_t value = 0;
    if (isdigit(*kind)) memcpy(&value, *argument, *kind - '0'), key = places::mix(key, value);
    if (!isalpha(*kind)) continue;
    reads_values |= *kind == 'v';
    auto found = trace::storages.find(*(void **)*argument);
    if (found == trace::storages.end()) continue;
    if (now - std::exchange(found->second.used, now) > RECENT_OPS && *kind != 'w') *cold += found->second.size;
  }
  if (auto found = numbers.find(key); found != numbers.end() && !reads_values) return gpu_last_launch = found->second;
  guard.unlock();
  int64_t number = describe(code, shape, arguments);
  guard.lock();
  return gpu_last_launch = numbers[key] = number;
}

}  // namespace triton

// For Python.
extern "C" {

void gpu_follow_triton(decltype(triton::describe) describe) {
  triton::describe = describe, gpu_on_triton = triton::number_of;
}

// Gives the start and the bytes of the allocation that holds an address, or leaves `out` alone.
void gpu_allocation_around(const char *address, int64_t *out) {
  trace::settle();
  std::lock_guard<std::mutex> guard(trace::lock);
  auto holds = [&](auto &each) { return each.first <= address && address < (char *)each.first + each.second.size; };
  auto found = trace::storages.find(address);
  if (found == trace::storages.end() || !holds(*found))
    found = std::find_if(trace::storages.begin(), trace::storages.end(), holds);
  if (found != trace::storages.end()) out[0] = (intptr_t)found->first, out[1] = found->second.size;
}
}
