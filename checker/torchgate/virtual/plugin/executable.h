#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "client.h"
#include "program.h"

namespace torchgate {

// The shapes of a program's parameters or results, in the flat lists that PJRT hands out.
struct ShapeLists {
  explicit ShapeLists(const std::vector<Shape>& shapes);

  std::vector<int> types;
  std::vector<int64_t> dims;
  std::vector<size_t> ranks, kind_lengths;
  std::vector<const char*> kinds;
};

// Serves as both PJRT's executable and its loaded executable. It lives as long as the process,
// since the journal's reader may ask about a program after the framework has dropped it.
struct Executable {
  explicit Executable(std::unique_ptr<const Program> compiled);

  struct Role {
    int replica, partition;
  };

  const std::unique_ptr<const Program> program;
  const ShapeLists parameters, results;
  int64_t number = 0;  // in the journal
  size_t replicas, partitions;
  std::string assignment;  // a DeviceAssignmentProto
  std::vector<Device*> devices;
  std::vector<Role> roles;
  std::atomic<bool> deleted{false};
};

}  // namespace torchgate
