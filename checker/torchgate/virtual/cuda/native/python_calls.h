// A profile function that counts Python's calls by the user's stack, as probes/common/python_calls.py
// does. Python's lock guards all of this.
#pragma once
#include "gpu.h"
#include "places.h"

extern "C" {
void *PyCFunction_NewEx(void *, void *, void *);
int PyUnicode_CompareWithASCIIString(void *, const char *);
}

namespace python_calls {

// Python gives each code object's flags, and numbers each distinct stack, or gives -1 to leave it out.
inline int (*ask_flags)(void *code), (*ask_stack)(void *frame);
inline auto &flags = *new std::unordered_map<void *, int>;
inline auto &stacks = *new std::unordered_map<uint64_t, int>;
// Each call's stack, times two, and plus one if it registers a hook.
inline auto &counted = *new std::vector<uint32_t>;

inline int flags_of(void *frame) {
  void *code = PyFrame_GetCode(frame);
  auto found = flags.find(code);
  if (found == flags.end()) return flags[code] = ask_flags(code);  // The code is kept, with its address.
  return Py_DecRef(code), found->second;
}

inline void *caller_of(void *frame) {
  void *caller = PyFrame_GetBack(frame);
  return Py_DecRef(caller), caller;
}

inline int stack_of(void *frame) {
  uint64_t key = places::hash_frames(frame, false);
  auto found = stacks.find(key);
  return found != stacks.end() ? found->second : (places::hash_frames(frame, true), stacks[key] = ask_stack(frame));
}

// Python ignores its result.
inline void *on_event(void *, void **arguments, long) {
  void *frame = arguments[0], *event = arguments[1];
  Py_IncRef(event);
  bool is_python = !PyUnicode_CompareWithASCIIString(event, "call");
  if (!is_python && PyUnicode_CompareWithASCIIString(event, "c_call")) return event;
  int own = is_python ? flags_of(frame) : 0;
  if (own & OBSERVERS_CODE) return event;
  void *caller = is_python ? caller_of(frame) : frame;
  for (int found, is_passed_on = 0; caller && !((found = flags_of(caller)) & USERS_CODE); caller = caller_of(caller)) {
    is_passed_on = found & OBSERVERS_CODE && (is_passed_on || found & PASSING_CODE);
    if (found & VARYING_CODE || (found & OBSERVERS_CODE && !is_passed_on)) return event;
  }
  int stack = caller ? stack_of(caller) : 0;
  if (stack >= 0) counted.push_back(2 * stack + bool(own & REGISTERING_CODE));
  return event;
}

}  // namespace python_calls

// For Python.
extern "C" {

void *gpu_call_counter(int (*ask_flags)(void *), int (*ask_stack)(void *)) {
  constexpr int FAST_CALL = 0x80;
  static struct {
    const char *name;
    void *function;
    int convention;
    const char *doc;
  } method{"count_call", (void *)python_calls::on_event, FAST_CALL, nullptr};
  python_calls::ask_flags = ask_flags, python_calls::ask_stack = ask_stack;
  return PyCFunction_NewEx(&method, nullptr, nullptr);
}

// Gives the address and the bytes of what has been counted. It lasts until the next call.
void gpu_take_calls(int64_t *out) {
  static std::vector<uint32_t> taken;
  taken = std::exchange(python_calls::counted, {});
  out[0] = (intptr_t)taken.data(), out[1] = 4 * taken.size();
}
}
