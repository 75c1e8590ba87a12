// Numbers the place in the program from which a thread calls. Python is asked once for each
// distinct stack, and otherwise only its frames are hashed.
#pragma once
#include <torch/csrc/autograd/function.h>

#include <unordered_map>
#include <vector>

// Declared here, since Python's headers may not be installed.
extern "C" {
int PyGILState_Ensure();
void PyGILState_Release(int);
void *PyEval_GetFrame();
void *PyFrame_GetBack(void *), *PyFrame_GetCode(void *), *PyObject_Type(void *);
void *PyObject_GetAttrString(void *, const char *), *PyMapping_GetItemString(void *, const char *);
int PyFrame_GetLineNumber(void *);
__attribute__((weak)) int PyFrame_GetLasti(void *);  // From Python 3.11 on, and faster.
void Py_IncRef(void *), Py_DecRef(void *), PyErr_Clear();
int Py_AddPendingCall(int (*)(void *), void *);
}

namespace places {

inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

// Takes the place of the forward op, if a backward op is running. Returns a place, times two, and
// plus one if it depends on more than this thread's frames.
inline int (*ask_python)(int forward);
// The code of the function through which an nn.Module is called.
inline void *module_call;
// Python's lock guards it.
inline auto &known = *new std::unordered_map<uint64_t, int>;

// The place that made each of this thread's latest autograd nodes.
constexpr size_t MOST_NODES = 1 << 19;
inline thread_local std::vector<std::pair<uint64_t, int>> nodes;

inline int of_node(uint64_t number) {
  return !nodes.empty() && nodes[number % MOST_NODES].first == number + 1 ? nodes[number % MOST_NODES].second : -1;
}

// The first op after a node was made is the one that it belongs to.
inline void claim_node(int place) {
  uint64_t next = at::sequence_number::peek();
  if (!next || of_node(next - 1) >= 0) return;
  nodes.resize(MOST_NODES);
  nodes[(next - 1) % MOST_NODES] = {next, place};
}

inline int position_in(void *frame) { return PyFrame_GetLasti ? PyFrame_GetLasti(frame) : PyFrame_GetLineNumber(frame); }

// Layers share their code, and differ in `self`.
inline uint64_t module_of(void *frame) {
  void *locals = PyObject_GetAttrString(frame, "f_locals");
  void *self = locals ? PyMapping_GetItemString(locals, "self") : nullptr;
  void *type = self ? PyObject_Type(self) : (PyErr_Clear(), nullptr);
  Py_DecRef(type), Py_DecRef(self), Py_DecRef(locals);
  return mix((uintptr_t)self, (uintptr_t)type);
}

// With `keep`, the code objects are never freed, so that no others get their addresses.
inline uint64_t hash_frames(void *frame, bool keep) {
  uint64_t hash = 1;
  void *inner = nullptr, *outer = nullptr;
  while (frame) {
    void *code = PyFrame_GetCode(frame), *caller = PyFrame_GetBack(frame);
    hash = mix(mix(hash, (uintptr_t)code), position_in(frame));
    if (code == module_call) outer = frame, inner = inner ? inner : frame;
    if (!keep) Py_DecRef(code);
    Py_DecRef(caller);  // A running frame stays alive.
    frame = caller;
  }
  return inner ? mix(mix(hash, module_of(inner)), module_of(outer)) : hash;
}

// It takes Python's lock, so the caller must hold none of torch's.
inline int here() {
  auto node = torch::autograd::get_current_node();
  int forward = node ? of_node(node->sequence_nr()) : -1, lock = PyGILState_Ensure();
  uint64_t key = mix(mix(hash_frames(PyEval_GetFrame(), false), forward), node && c10::GradMode::is_enabled());
  auto found = known.find(key);
  int answer = found == known.end() ? ask_python(forward) : found->second;
  if (answer % 2 == 0 && known.try_emplace(key, answer).second) hash_frames(PyEval_GetFrame(), true);
  PyGILState_Release(lock);
  return answer / 2;
}

}  // namespace places
