// The parts of libtpu that need no chip: topologies, layouts and the compiler.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "pjrt.h"
#include "shape.h"

namespace torchgate::libtpu {

struct Topology;
struct DeviceDescription;

// What the compiler says that a program needs on one device, in bytes.
struct MemoryUse {
  int64_t code, arguments, outputs, aliased, temporaries, peak;

  // Both figures can overstate. `peak` includes the core's own memory, and in a sharded program
  // `temporaries` can be twice what the compiler holds against the chip's capacity.
  int64_t hbm() const { return std::min(peak, arguments + outputs - aliased + temporaries); }
};

struct Compiled {
  std::string optimized;  // an HloModuleProtoWithConfig
  MemoryUse memory;
};

void load();
void call(Slot slot, Args& args);

// LIBTPU_INIT_ARGS and XLA_FLAGS as they were when libtpu read them.
const std::string& flags();

// `description` is a name, the chips on one host, and a chip configuration: "v4:2x2x1 2,2,1
// megacore".
Topology* create_topology(const std::string& description);
std::vector<DeviceDescription*> devices_of(Topology* topology);
std::string version_of(Topology* topology);
Layout default_layout(Topology* topology, const ElementType& type, List<int64_t> dims);
Compiled compile(Topology* topology, Bytes format, Bytes code, Bytes options);

// The arguments of PJRT_Executable_GetCompiledMemoryStats, which the plugin both makes and answers.
template <class Executable>
struct MemoryQuery : On<Executable> {
  int64_t code, arguments, outputs, aliased, temporaries, on_host[5], peak;
};

}  // namespace torchgate::libtpu
