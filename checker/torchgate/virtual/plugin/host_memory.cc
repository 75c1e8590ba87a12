// PJRT's extension for pinned host memory, which TorchTPU needs for copies that do not block.
#include <cstdlib>

#include "pjrt.h"

namespace torchgate {

const Extension* host_memory_extension() {
  constexpr int kHostMemoryExtension = 23;
  constexpr size_t kAlignment = 64;  // that of torch's own host tensors
  struct Allocate : On<void> {
    size_t bytes;
    int numa_node;
    void* start;
    void (*release)(void* start, void* context);
    void* context;
  };
  static const struct Table : Extension {
    Function allocate;
  } table{
      {sizeof(Table), kHostMemoryExtension, nullptr},
      guarded([](Allocate& a) {
        if (posix_memalign(&a.start, kAlignment, a.bytes) != 0)
          throw Failure{kResourceExhausted, "the host is out of memory"};
        a.release = [](void* start, void*) { std::free(start); };
        a.context = nullptr;
      }),
  };
  return &table;
}

}  // namespace torchgate
