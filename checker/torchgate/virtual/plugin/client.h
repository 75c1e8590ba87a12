// The virtual slice: its devices, their memories, and the buffers in them.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "libtpu.h"
#include "shape.h"

namespace torchgate {

struct Device;

struct Memory {
  const void* methods;  // must come first: newer frameworks call through it
  Device* device;
  int id;
  bool on_host;
  std::map<const void*, void*> notes;  // what a framework has attached
};

inline const char* memory_kind(bool on_host) { return on_host ? "pinned_host" : "device"; }

struct Device {
  int id;
  libtpu::DeviceDescription* description;
  std::vector<Memory*> memories;  // the chip's own first, then pinned host memory
};

// There is one for the process, however many frameworks ask, and it is never destroyed.
struct Client {
  std::string description, version;
  libtpu::Topology* topology;
  int64_t capacity;
  std::vector<Device*> devices;
  std::vector<Memory*> memories;

  Device* device(int64_t id) const;
  Shape lay_out(const ElementType& type, List<int64_t> dims) const;
};
Client& client();

// A buffer has a shape and no contents.
class Buffer {
 public:
  Buffer(Shape shape, Memory* memory);
  ~Buffer() { release(); }

  void release();
  bool released() const { return released_; }
  void require_alive() const;

  const Shape shape;
  Memory* const memory;
  const int64_t bytes_on_chip;

 private:
  std::atomic<bool> released_{false};
};

}  // namespace torchgate
