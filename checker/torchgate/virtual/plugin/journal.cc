#include "journal.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "json.h"
#include "pjrt.h"

namespace torchgate::journal {
namespace {

// In the order of `Totals` in journal.py.
struct Totals {
  int64_t compiles, cache_hits, executions, reads, read_bytes, uploads, upload_bytes;
  int64_t live_bytes, most_live_bytes;
};

struct State {
  std::mutex mutex;
  Totals totals{};
  std::string events;  // a line of JSON for each
  std::vector<const Program*> programs;
  std::map<int, Occupancy> devices;
};

// Never destroyed, because frameworks free buffers while the process exits.
State& state = *new State;

int64_t fullest() {
  int64_t most = 0;
  for (const auto& [id, device] : state.devices) most = std::max(most, device.live);
  return most;
}

void transfer(const char* kind, int64_t bytes, int64_t& count, int64_t& total) {
  std::lock_guard lock(state.mutex);
  count++;
  total += bytes;
  state.events += json::list({json::text(kind), json::number(bytes)}) + '\n';
}

std::string describe(const Program& program) {
  static const char* const bases[] = {"chip", "larger-chip", "signature"};
  const libtpu::MemoryUse& use = program.compiled.memory;
  std::vector<std::string> largest;
  for (const auto& [shape, op_name] : program.largest)
    largest.push_back(json::list(
        {json::number(shape.padded_bytes()), json::text(shape.text()), json::text(op_name)}));
  return json::object({
      {"key", json::text(program.key)},
      {"cached", json::number(program.cached)},
      {"basis", json::text(bases[int(program.basis)])},
      {"memory", json::object({{"arguments", json::number(use.arguments)},
                               {"outputs", json::number(use.outputs)},
                               {"aliased", json::number(use.aliased)},
                               {"temporaries", json::number(use.temporaries)},
                               {"code", json::number(use.code)},
                               {"peak", json::number(use.peak)},
                               {"hbm", json::number(use.hbm())}})},
      {"overflow", json::text(program.overflow)},
      {"largest", json::list(largest)},
  });
}

}  // namespace

int64_t compile(const Program& program) {
  std::lock_guard lock(state.mutex);
  state.totals.compiles++;
  state.totals.cache_hits += program.cached;
  int64_t number = state.programs.size();
  state.programs.push_back(&program);
  state.events += json::list({json::text("compile"), json::number(number)}) + '\n';
  return number;
}

void execute(int64_t program, int64_t other_bytes) {
  std::lock_guard lock(state.mutex);
  state.totals.executions++;
  state.events +=
      json::list({json::text("execute"), json::number(program), json::number(other_bytes)}) + '\n';
}

void read(int64_t bytes) { transfer("read", bytes, state.totals.reads, state.totals.read_bytes); }

void upload(int64_t bytes) {
  transfer("upload", bytes, state.totals.uploads, state.totals.upload_bytes);
}

void allocate(int id, int64_t bytes) {
  std::lock_guard lock(state.mutex);
  Occupancy& device = state.devices[id];
  device.live += bytes;
  device.peak = std::max(device.peak, device.live);
  state.totals.most_live_bytes = std::max(state.totals.most_live_bytes, device.live);
}

void reach(int id, int64_t bytes) {
  std::lock_guard lock(state.mutex);
  state.devices[id].peak = std::max(state.devices[id].peak, bytes);
}

void reset_peak(int id) {
  std::lock_guard lock(state.mutex);
  state.devices[id].peak = state.devices[id].live;
}

Occupancy occupancy(int id) {
  std::lock_guard lock(state.mutex);
  return state.devices[id];
}

// For Python. None of these loads libtpu. Text stays valid until the thread's next call.
#pragma GCC visibility push(default)
extern "C" {

void torchgate_totals(int64_t* out) {
  std::lock_guard lock(state.mutex);
  state.totals.live_bytes = fullest();
  *reinterpret_cast<Totals*>(out) = state.totals;
}

void torchgate_reset_most_live() {
  std::lock_guard lock(state.mutex);
  state.totals.most_live_bytes = fullest();
}

const char* torchgate_drain() {
  static thread_local std::string drained;
  std::lock_guard lock(state.mutex);
  drained = std::exchange(state.events, {});
  return drained.c_str();
}

const char* torchgate_describe(int64_t program) {
  static thread_local std::string description;
  std::lock_guard lock(state.mutex);
  description = describe(*state.programs.at(program));
  return description.c_str();
}

const char* torchgate_origins(int64_t program) {
  std::lock_guard lock(state.mutex);
  return state.programs.at(program)->origins.c_str();
}

const char* torchgate_optimized(int64_t program, size_t* count) {
  std::lock_guard lock(state.mutex);
  const std::string& optimized = state.programs.at(program)->compiled.optimized;
  *count = optimized.size();
  return optimized.data();
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace torchgate::journal
